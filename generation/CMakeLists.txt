braid_library(generation BATCHES . text server)
target_link_libraries(braid_generation PUBLIC braid::models PRIVATE PkgConfig::httplib external::crypto)
