#include "models/hf/stored_weights.h"

#include <algorithm>
#include <set>

#include "megatron_core/io/checksums.h"
#include "megatron_core/io/json.h"
#include "megatron_core/support/hash.h"

namespace braid::hf {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

std::set<std::string> weight_files(ModelFiles& files) {
  if (files.has_locally(kSingleFile) || !files.has_locally(kIndexFile)) {
    if (const auto single = files.find(kSingleFile)) return {*single};
  }
  const auto index = files.find(kIndexFile);
  if (!index)
    files.refuse_missing("model.safetensors (braid never reads pickles, such as pytorch_model.bin)");
  const Json listing = load_json(*index);
  std::set<std::string> names;
  reading(*index, [&] {
    for (const Json& name : listing.at("weight_map")) names.insert(name.get<std::string>());
  });
  std::set<std::string> paths;
  for (const std::string& name : names) paths.insert(files.require(name));
  return paths;
}

}  // namespace

StoredWeights::StoredWeights(ModelFiles& files, const Model& model) : map_(model) {
  const ModelOutline& outline = map_.outline;
  if (outline.has_tied_output()) tied_copy_ = map_.names.renamed(outline.output_layer()->name + ".weight");
  for (const std::string& path : weight_files(files)) {
    check_weights(path);
    index(files_.emplace_back(path));
  }
  if (!tied_copy_.empty()) settle_tied_output(map_.places.at(outline.token_embedding).name);
  for (const auto& [name, shape] : map_.shapes) {
    const auto found = locations_.find(name);
    if (found == locations_.end()) refuse("{}: the tensor {} is missing", files.name(), name);
    const Location& location = found->second;
    if (location.tensor().shape != shape) {
      refuse("{}: the tensor {} is {}, where config.json makes it {}", location.file->path(), location.name,
             describe_shape(location.tensor().shape), describe_shape(shape));
    }
    location.file->type_of(location.name);
  }
  if (!map_.names.has_other_modules) return;
  for (const char* name :
       {"preprocessor_config.json", "video_preprocessor_config.json", "processor_config.json"}) {
    if (const auto path = files.find(name)) processor_files_.push_back(*path);
  }
}

void StoredWeights::index(const SafetensorsReader& file) {
  // A tensor may also be stored under its name in transformers' model, or without the prefix of the base
  // model.
  std::map<std::string, std::string> expected;
  const auto expect = [&](const std::string& name) {
    expected[name] = expected[map_.names.in_memory(name)] = name;
    if (name.starts_with(map_.names.base_prefix))
      expected.emplace(name.substr(map_.names.base_prefix.size()), name);
  };
  for (const auto& [name, shape] : map_.shapes) expect(name);
  if (!tied_copy_.empty()) expect(tied_copy_);
  for (const auto& entry : file.tensors()) {
    const std::string& name = entry.first;
    if (std::ranges::any_of(map_.names.buffers,
                            [&](std::string_view ending) { return name.ends_with(ending); }))
      continue;
    if (!expected.contains(name)) {
      if (std::ranges::none_of(map_.names.carried,
                               [&](std::string_view part) { return name.find(part) != std::string::npos; }))
        refuse("{}: the tensor {} is unknown: the model of config.json has no place for it", file.path(),
               name);
      carried_.push_back({&file, name});
      continue;
    }
    const std::string& full_name = expected.at(name);
    if (!locations_.emplace(full_name, Location{&file, name}).second)
      refuse("{}: the tensor {} is stored twice", file.path(), name);
  }
}

// Tied weights may be stored under either name, or as two identical copies.
void StoredWeights::settle_tied_output(const std::string& embedding) {
  const auto stored = locations_.extract(tied_copy_);
  if (stored.empty()) return;
  const Location& copy = stored.mapped();
  const auto [original, was_missing] = locations_.emplace(embedding, copy);
  const std::vector<int64_t>& shape = map_.shapes.at(embedding);
  if (was_missing || original->second.tensor().shape != shape) return;
  bool same = copy.tensor().shape == shape;
  std::vector<float> first(shape[1]);
  std::vector<float> second(shape[1]);
  for (int64_t row = 0; same && row < shape[0]; ++row) {
    const Block block{{row, row + 1}, {0, shape[1]}};
    original->second.file->read(original->second.name, block, first);
    copy.file->read(copy.name, block, second);
    same = first == second;
  }
  if (!same) {
    refuse("{}: {} differs from {}, though config.json ties them; set tie_word_embeddings to false",
           copy.file->path(), tied_copy_, embedding);
  }
}

StoredType StoredWeights::type_of(const std::string& name) const {
  const auto found = locations_.find(name);
  return found == locations_.end() ? StoredType::Float32 : found->second.file->type_of(found->second.name);
}

StoredType StoredWeights::main_type() const {
  std::map<StoredType, int64_t> bytes;
  for (const auto& [name, location] : locations_) bytes[type_of(name)] += location.tensor().bytes.size();
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

uint64_t StoredWeights::fingerprint() const {
  Hash hash;
  for (const auto& [name, location] : locations_) {
    const Range bytes = location.tensor().bytes;
    hash = hash.then(name).then(MappedFile(location.file->path()).bytes().substr(bytes.begin, bytes.size()));
  }
  return hash.bits;
}

void StoredWeights::read(const ParameterSpec& /*spec*/, const Piece& piece, std::span<float> values) const {
  const StoredPlace& place = map_.places.at(piece.name);
  const Location& location = locations_.at(place.name);
  std::vector<float> transposed(place.transposed ? values.size() : 0);
  location.file->read(location.name, place.block_of(piece),
                      place.transposed ? std::span(transposed) : values);
  if (place.transposed) transpose(transposed, piece.columns.size(), values);
}

}  // namespace braid::hf
