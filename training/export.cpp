#include "training/export.h"

#include <filesystem>

#include "models/gpt/gpt_model.h"
#include "models/hf/model_writer.h"
#include "models/hf/pretrained.h"
#include "training/run_folder.h"

namespace braid {

void export_model(const std::string& source, const std::string& folder, std::optional<StoredType> type,
                  Console& console) {
  constexpr int64_t kBlockElements = 1 << 22;
  if (path_exists(folder) && !(is_folder(folder) && std::filesystem::is_empty(folder))) {
    refuse("{} is there already, and export overwrites nothing; name a new or empty folder", folder);
  }
  const RunPaths run{source};
  if (path_exists(run.metrics()) && !path_exists(run.final_model()))
    refuse("the run in {} has not finished, so it has no final/", source);
  hf::Pretrained base(path_exists(run.final_model()) ? run.final_model() : source, console);
  const auto weights = base.open_weights();

  hf::ModelWriter writer(folder.substr(0, folder.find_last_not_of('/') + 1), base.model(), *base.tokenizer(),
                         type.value_or(weights->type()));
  for (const LogicalTensor& tensor : logical_tensors(base.model().config)) {
    const int64_t rows = ceil_div(kBlockElements, tensor.columns);
    for (int64_t first = 0; first < tensor.rows; first += rows) {
      const Piece piece{tensor.name, block_at(first, rows, tensor.rows), {0, tensor.columns}};
      std::vector<float> values(piece.size());
      weights->read({}, piece, values);
      writer.write(piece, values);
    }
  }
  writer.finish();
  console.line(fmt::format("the model is in {}", folder));
}

}  // namespace braid
