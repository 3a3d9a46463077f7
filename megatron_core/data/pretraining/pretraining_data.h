// The `model.data` settings for pretraining, and the datasets that they describe.
#pragma once

#include "megatron_core/config/schema.h"
#include "megatron_core/data/files.h"
#include "megatron_core/data/run_data.h"

namespace braid {

struct PretrainingDataConfig {
  std::vector<std::string> data_prefix, validation_prefix;
  std::string json_key = "text";
  bool append_eod = true;
  std::optional<std::string> index_mapping_dir;
  std::vector<std::string> splits_string{"90,10,0"};
  bool shuffle_documents = true;
  bool reset_attention_mask = false;
  bool reset_position_ids = false;
  bool eod_mask_loss = false;

  // `keys` has the rule for a run on examples, where only the cache's key in `all_keys` has an effect.
  void declare(const config::Section& keys, const config::Section& all_keys);
  void check() const;
};

// Tokenizes any raw text that is not in the cache yet.
RunData load_pretraining_data(const PretrainingDataConfig& config, const DataContext& context);
// The windows of each source, unshuffled, for `braid inspect`.
std::vector<DataSource> windows_in_order(const PretrainingDataConfig& config, const DataContext& context,
                                         DataSplit split);

}  // namespace braid
