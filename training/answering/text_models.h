// The loaded models as commands and the server ask them.
#pragma once

#include "generation/text/text_model.h"
#include "training/answering/loaded_models.h"

namespace braid {

// `models` was made from `sources`, and must outlive the result.

// ModelSources::model, under the name that the user gave.
std::unique_ptr<const TextModel> first_text_model(const LoadedModels& models, const ModelSources& sources,
                                                  const AskingOptions& options);
// That model, and each named adapter. A table of prompts is followed by each of its tasks, as NAME/TASK.
// Refuses two models of one name.
TextModels text_models(const LoadedModels& models, const ModelSources& sources);

}  // namespace braid
