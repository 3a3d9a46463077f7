braid_library(training BATCHES "objectives config" "engine checkpoint saving" setup "evaluation plan" answering ". report verify")
target_link_libraries(braid_training PUBLIC braid::generation braid::distopt)
target_compile_options(braid_training PRIVATE ${BRAID_LIGHT_OPTIMIZATION})
