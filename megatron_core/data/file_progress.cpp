#include "megatron_core/data/file_progress.h"

#include "megatron_core/data/records/record_file.h"
#include "megatron_core/io/file.h"

namespace braid {

FileProgress::FileProgress(const std::vector<std::string>& files, Console& console) : console_(console) {
  for (const std::string& path : files) total_bytes_ += File(path, File::Mode::Read).size();
}

void FileProgress::follow(const std::function<int64_t()>& consumed, const std::function<bool()>& step) {
  for (int64_t shown = 0; step();) {
    if (shown == consumed()) continue;
    shown = consumed();
    console_.progress_bar("tokenizing",
                          static_cast<double>(finished_bytes_ + shown) / static_cast<double>(total_bytes_));
  }
  finished_bytes_ += consumed();
}

void FileProgress::read_records(const std::string& path, const std::function<void(Record)>& take) {
  const std::unique_ptr<RecordReader> reader = open_records(path);
  follow([&] { return reader->consumed(); },
         [&] {
           std::optional<Record> record = reader->next();
           if (record) take(std::move(*record));
           return record.has_value();
         });
  for (const std::string& note : reader->notes()) console_.line("note: " + note);
}

}  // namespace braid
