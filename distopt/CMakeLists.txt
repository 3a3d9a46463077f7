braid_library(distopt
  buckets.cpp
  learning_rate.cpp
  optimizer.cpp
  optimizer_config.cpp
  parameter_buffers.cpp
  update_rule.cpp
)
target_link_libraries(braid_distopt PUBLIC braid::parallel)
