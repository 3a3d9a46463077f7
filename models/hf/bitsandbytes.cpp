#include "models/hf/bitsandbytes.h"

#include "megatron_core/io/json.h"
#include "megatron_core/support/error.h"

namespace braid::hf {
namespace {

template <class T>
std::vector<T> elements_of(const FileEntry& entry) {
  std::vector<T> elements(entry.bytes().size() / sizeof(T));
  entry.bytes().copy(reinterpret_cast<char*>(elements.data()), elements.size() * sizeof(T));
  entry.file->release(entry.name);
  return elements;
}

}  // namespace

std::optional<FileTensor> take_bitsandbytes_tensor(const FileEntry& codes, const WeightFormat& format,
                                                   Entries& entries) {
  auto taken = entries.extract(codes.name + ".quant_state.bitsandbytes__nf4");
  if (taken.empty()) taken = entries.extract(codes.name + ".quant_state.bitsandbytes__fp4");
  if (taken.empty()) return std::nullopt;
  const FileEntry& settings = taken.mapped();
  const bool nests_scales = &format == &nf4_format(true);
  const std::string place = codes.file->path() + ": " + settings.name;
  const Json state = parse_json(settings.bytes(), place);
  Nf4Matrix outline;
  reading(place, [&] {
    const auto shape = get_or(state, "shape", std::vector<int64_t>());
    if (shape.size() != 2 || std::ranges::min(shape) < 1 || std::ranges::max(shape) > INT32_MAX ||
        std::ssize(codes.bytes()) < ceil_div(shape[0] * shape[1], 2))
      refuse("its shape is not that of the matrix in {}", codes.name);
    if (state.at("blocksize") != Nf4Part::kBlock ||
        state.value("nested_blocksize", Nf4Part::kGroup) != Nf4Part::kGroup)
      refuse("braid reads blocks of {}, nested in groups of {}", Nf4Part::kBlock, Nf4Part::kGroup);
    if (state.contains("nested_offset") != nests_scales)
      refuse("it disagrees with bnb_4bit_use_double_quant in config.json");
    outline.rows = shape[0];
    outline.columns = shape[1];
    outline.offset = get_or(state, "nested_offset", 0.F);
  });
  FileTensor tensor{{codes, settings}, {outline.rows, outline.columns}};
  const auto take = [&](const char* ending, const char* type, int64_t count) {
    const FileEntry entry = take_beside(codes, codes.name + ending, {count}, entries);
    if (entry.tensor().type != type) refuse("{}: {} is not {}", entry.file->path(), entry.name, type);
    return tensor.entries.emplace_back(entry);
  };
  const int64_t blocks = ceil_div(outline.rows * outline.columns, Nf4Part::kBlock);
  outline.values = elements_of<float>(take(".quant_map", "F32", 16));
  const FileEntry of_blocks = take(".absmax", nests_scales ? "U8" : "F32", blocks);
  const FileEntry scales =
      nests_scales ? take(".nested_absmax", "F32", ceil_div(blocks, Nf4Part::kGroup)) : of_blocks;
  if (nests_scales) outline.scale_values = elements_of<float>(take(".nested_quant_map", "F32", 256));
  tensor.encoded = [=] {
    Nf4Matrix matrix = outline;
    matrix.codes = elements_of<uint8_t>(codes);
    matrix.scales = elements_of<float>(scales);
    if (nests_scales) matrix.scale_codes = elements_of<uint8_t>(of_blocks);
    return std::make_shared<Nf4Matrix>(std::move(matrix));
  };
  tensor.widen = [matrix = tensor.encoded](Block block, std::span<float> values) {
    matrix()->decode(block.rows, block.columns, values);
  };
  return tensor;
}

}  // namespace braid::hf
