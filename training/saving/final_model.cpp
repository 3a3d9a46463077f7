#include "training/saving/final_model.h"

#include "models/peft/stored_adapter.h"
#include "training/setup/adapters_base.h"

namespace braid {

FinalModel::FinalModel(const Run& run, std::string folder) : run_(run), folder_(std::move(folder)) {
  for (const LogicalTensor& tensor : run.config.trainable_tensors()) {
    unwritten_ += tensor.rows * tensor.columns;
    if (run.adapter) adapter_.add(tensor);
  }
  if (!run.adapter) {
    model_ =
        std::make_unique<hf::ModelWriter>(folder_, run.stored_as, *run.tokenizer,
                                          hf::WeightFiles{run.config.output.final_type, run.base_weights});
    outline_of(run.config.model).read_constants(*run.initial_weights, *model_);
  }
}

void FinalModel::write(const Piece& piece, std::span<const float> values) {
  hash_.add(piece, values);
  unwritten_ -= std::ssize(values);
  if (model_) return model_->write(piece, values);
  adapter_.write(piece, values);
}

void FinalModel::copy_from(const WeightSource& weights) {
  for (const LogicalTensor& tensor : run_.config.trainable_tensors())
    for_each_band(tensor, [&](const Piece& band) { write(band, read_piece(weights, band)); });
}

void FinalModel::finish() {
  require(unwritten_ == 0, "every trained value is written once");
  if (model_) model_->finish();
  if (!run_.adapter) return;
  // Tensors that did not train are taken as they were first read, not from a rank that may have rounded them.
  adapter_.complete_from(run_.adapter->values());
  peft::StoredAdapter stored = run_.adapter->method()->store(adapter_);
  stored.chat_template = run_.stored_as.chat_template;
  stored.generation_config = run_.stored_as.generation_config;
  stored.example_format = run_.stored_as.example_format;
  stored.base_record = base_record_of(run_);
  peft::write_adapter(folder_, stored, run_.config.output.final_type, *run_.tokenizer);
}

}  // namespace braid
