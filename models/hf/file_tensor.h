// The tensors of a model's safetensors files, as floats. A quantized tensor is stored as its codes and their
// scales, and appears here as the one tensor that those stand for.
#pragma once

#include <deque>
#include <functional>

#include "megatron_core/io/json_fwd.h"
#include "megatron_core/io/safetensors.h"
#include "models/model.h"

namespace braid::hf {

// One entry of a safetensors file.
struct FileEntry {
  const SafetensorsReader* file = nullptr;
  std::string name;

  const StoredTensor& tensor() const { return file->tensors().at(name); }
  std::string_view bytes() const { return file->bytes_of(name); }
};

using Entries = std::map<std::string, FileEntry>;

// Takes a further entry that `codes` needs.
FileEntry take_beside(const FileEntry& codes, const std::string& name, const std::vector<int64_t>& shape,
                      Entries& entries);

struct FileTensor {
  std::vector<FileEntry> entries;  // the values, or the codes and then what else they need
  std::vector<int64_t> shape;
  std::function<void(Block, std::span<float>)> widen;  // set for a quantized tensor
  std::function<EncodedPointer()>
      encoded;             // set for one that a run keeps in its format; it is never transposed
  bool fits_bf16 = false;  // a quantized tensor's values need no rounding in bf16

  const std::string& path() const { return entries.front().file->path(); }
  // A quantized tensor counts as bf16. Refuses a type that braid cannot read.
  StoredType type() const;
  // The narrowest type that is known to hold the values as they are.
  StoredType lossless_type() const { return widen && !fits_bf16 ? StoredType::Float32 : type(); }
  void read(Block block, std::span<float> values) const;
};

// Refuses a config.json's quantization_config, unless it is null or of a kind that braid reads. Only 4 bits
// of bitsandbytes stay as they are stored; other kinds are widened, and give nullopt.
std::optional<Quantization> read_quantization(const Json& quantization);

// By name. Refuses a name that two files have, and codes and scales that do not fit together.
std::map<std::string, FileTensor> file_tensors(const std::deque<SafetensorsReader>& files,
                                               const Json& quantization);

}  // namespace braid::hf
