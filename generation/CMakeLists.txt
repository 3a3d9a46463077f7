braid_library(generation BATCHES .)
target_link_libraries(braid_generation PUBLIC braid::models)
