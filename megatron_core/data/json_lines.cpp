#include "megatron_core/data/json_lines.h"

#include "megatron_core/support/text.h"

namespace braid {

Json JsonLine::parse() const {
  if (trim(text).starts_with('['))
    refuse("{}: this begins a JSON array; give one JSON object on each line, as `jq -c '.[]'` writes them",
           place);
  Json record = parse_json(text, place);
  if (!record.is_object())
    refuse("{}: each line must be a JSON object, and this is a JSON {}", place, record.type_name());
  return record;
}

std::optional<JsonLine> next_json_line(TextReader& reader) {
  while (auto line = reader.next_line()) {
    if (!trim(*line).empty()) return JsonLine{std::move(*line), reader.place()};
  }
  return std::nullopt;
}

const Json& field_of(const Json& record, const std::string& name, std::string_view advice) {
  const auto field = record.find(name);
  if (field == record.end())
    refuse("there is no field '{}'; the line has {}. {}", name, list_keys(record), advice);
  return *field;
}

FileProgress::FileProgress(const std::vector<std::string>& files, Console& console) : console_(console) {
  for (const std::string& path : files) total_bytes_ += File(path, File::Mode::Read).size();
}

void FileProgress::read(const std::string& path, const std::function<bool(TextReader&)>& step) {
  TextReader reader(path);
  for (int64_t shown = 0; step(reader);) {
    if (shown == reader.consumed()) continue;
    shown = reader.consumed();
    console_.progress_bar("tokenizing",
                          static_cast<double>(finished_bytes_ + shown) / static_cast<double>(total_bytes_));
  }
  finished_bytes_ += reader.consumed();
}

}  // namespace braid
