braid_library(models BATCHES ". settings hf" "blocks families" peft)
target_link_libraries(braid_models PUBLIC braid::parallel braid::megatron_core)
target_compile_options(braid_models PRIVATE ${BRAID_LIGHT_OPTIMIZATION})
