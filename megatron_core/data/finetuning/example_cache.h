// Tokenized examples in a file of the cache, which later launches and other ranks map instead of tokenizing.
#pragma once

#include <set>
#include <string>

#include "megatron_core/data/finetuning/example_dataset.h"
#include "megatron_core/data/prompt_form.h"

namespace braid {

struct CachedExamples {
  TokenizedExamples examples;
  std::vector<std::string> lines;  // what reading them has printed
  std::set<std::string> tasks;
  PromptForm prompt_form = PromptForm::Unset;
};

// Absent if there is no such file, or it is damaged. The file is read through only if it has been touched.
std::optional<CachedExamples> read_cached_examples(const std::string& path);
void write_cached_examples(const std::string& path, const CachedExamples& cached);

}  // namespace braid
