// The fixture of the tests that read fine-tuning examples.
#pragma once

#include "megatron_core/data/finetuning/finetuning_data.h"
#include "tests/support/tokenizers.h"

namespace braid::test {

inline constexpr const char* kChat =
    "{% for m in messages %}{{ m.role }}:{{ m.content if loop.last else m.content.split('/')[-1] "
    "}}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}";

class Examples : public testing::Test {
 protected:
  RunData load(const std::string& lines, int64_t length = 100) {
    if (!lines.empty()) config.training.file_names = {folder.write(file_name, lines)};
    FinetuningDataConfig resolved = config;
    resolved.training.max_length = config.training.max_length.value_or(length);
    resolved.resolve(length);
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(std::fopen((folder / "log").c_str(), "w"),
                                                              std::fclose);
    Console console(log.get());
    return load_finetuning_data(resolved, prompts,
                                {*tokenizer, console, length, 263, 1, 2, config.bad_records});
  }

  // The inputs, with each virtual token's slot in brackets, then '>' and the scored labels, with a '_' for
  // each run of unscored ones.
  std::string spelled(const Sample& sample) const {
    std::string text;
    for (const int32_t id : sample.ids)
      text += id < 0 ? fmt::format("({})", slot_of(id)) : tokenizer->bytes_of(id);
    text += ">";
    for (const int32_t label : sample.labels)
      text += label != kUnscored ? tokenizer->bytes_of(label) : text.ends_with('_') ? "" : "_";
    return text;
  }
  std::string first(const std::string& lines, int64_t length = 100) {
    return spelled(load(lines, length).training->sample(0));
  }

  // What the last `load` printed.
  std::string log() const { return read_bytes(folder / "log"); }

  TemporaryFolder folder;
  std::string file_name = "train.jsonl";
  TokenizerPointer tokenizer = load_tokenizer(byte_level_example());
  FinetuningDataConfig config{.shuffle = false};
  VirtualPrompts prompts;
};

}  // namespace braid::test
