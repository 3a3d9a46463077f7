braid_library(training
  absent_features.cpp
  agreement.cpp
  batches.cpp
  budget.cpp
  engine.cpp
  evaluate.cpp
  key_reference.cpp
  launch.cpp
  reporter.cpp
  run.cpp
  run_config.cpp
  run_folder.cpp
  trainer.cpp
  trainer_config.cpp
  verify.cpp
)
target_link_libraries(braid_training PUBLIC braid::models braid::distopt)
