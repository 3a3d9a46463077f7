#include "training/saving/final_model.h"

#include "megatron_core/support/hash.h"
#include "models/peft/stored_adapter.h"
#include "training/setup/adapters_base.h"

namespace braid {

bool is_written_together(const Run& run) { return !run.job.is_alone() && !run.adapter; }

FinalModel::FinalModel(const Run& run, std::string folder)
    : run_(run), writers_(is_written_together(run) ? run.job : Job()), folder_(std::move(folder)) {
  if (!run.adapter) {
    model_ = std::make_unique<hf::ModelWriter>(
        folder_, run.stored_as, *run.tokenizer,
        hf::WeightFiles{
            .type = run.config.output.final_type, .origin = run.base_weights, .writers = writers_});
    outline_of(run.config.model).read_constants(*run.initial_weights, *model_);
  }
  for (const LogicalTensor& tensor : run.config.trainable_tensors()) {
    if (takes(tensor)) unwritten_ += tensor.rows * tensor.columns;
    if (run.adapter) adapter_.add(tensor);
  }
}

void FinalModel::write(const Piece& piece, std::span<const float> values) {
  hash_.add(piece, values);
  unwritten_ -= std::ssize(values);
  if (model_) return model_->write(piece, values);
  adapter_.write(piece, values);
}

void FinalModel::copy_from(const WeightSource& weights) {
  for (const LogicalTensor& tensor : run_.config.trainable_tensors()) {
    if (takes(tensor))
      for_each_band(tensor, [&](const Piece& band) { write(band, read_piece(weights, band)); });
  }
}

void FinalModel::finish() {
  require(unwritten_ == 0, "every trained value is written once");
  if (model_) model_->finish();
  const std::vector<std::string> hashes = writers_.gather(hash_.bits == 0 ? "" : as_hex(hash_.bits));
  for (size_t rank = 1; rank < hashes.size(); ++rank) hash_.bits += from_hex(hashes[rank]);
  if (!run_.adapter) return;
  // Tensors that did not train are taken as they were first read, not from a rank that may have rounded them.
  adapter_.complete_from(run_.adapter->values());
  peft::StoredAdapter stored = run_.adapter->method()->store(adapter_);
  stored.chat_template = run_.stored_as.chat_template;
  stored.generation_config = run_.stored_as.generation_config;
  stored.example_format = run_.stored_as.example_format;
  stored.base_record = base_record_of(run_, hf::StoredWeights::kMethod);
  peft::write_adapter(folder_, stored, run_.config.output.final_type, *run_.tokenizer);
}

SpilledMasters::SpilledMasters(const Optimizer& optimizer, const std::string& final_folder, const Job& job,
                               const RankContext& context) {
  const std::string folder = job.lead([&] {
    make_folders(folder_.emplace(temporary_name(final_folder)).path());
    return folder_->path();
  });
  std::vector<StateBlock> masters = optimizer.state();
  std::erase_if(masters, [](const StateBlock& block) { return block.name != kMasters; });
  const std::vector<checkpoint::NamedBlock> blocks = checkpoint::names_of(masters);
  const std::string index = checkpoint::gather_index(blocks, context);
  if (job.leads()) write_file(folder + "/" + checkpoint::kIndexFile, index);
  std::vector<float> values;
  checkpoint::write_part(folder, job.rank(), blocks, [&](size_t block) {
    return std::span(values = context.device.download(masters[block].block.values));
  });
  job.barrier();
  parts_ = std::make_unique<checkpoint::Parts>(folder, job.size());
}

}  // namespace braid
