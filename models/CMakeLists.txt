braid_library(models
  finalize_gradients.cpp
  gpt/gpt_config.cpp
  gpt/gpt_model.cpp
  gpt/rotary.cpp
  gpt/transformer_layer.cpp
  hf/family.cpp
  hf/model_writer.cpp
  hf/pretrained.cpp
  hf/read_config.cpp
  hf/stored_weights.cpp
  hf/tensor_names.cpp
  hf/write_config.cpp
)
target_link_libraries(braid_models PUBLIC braid::parallel)
