braid_library(generation BATCHES . text)
target_link_libraries(braid_generation PUBLIC braid::models)
