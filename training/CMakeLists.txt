braid_library(training BATCHES ". objectives report verify" "config setup" "checkpoint inference plan")
target_link_libraries(braid_training PUBLIC braid::models braid::distopt)
target_compile_options(braid_training PRIVATE ${BRAID_LIGHT_OPTIMIZATION})
