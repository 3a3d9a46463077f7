braid_library(distopt BATCHES ". rules")
target_link_libraries(braid_distopt PUBLIC braid::parallel)
