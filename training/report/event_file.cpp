#include "training/report/event_file.h"

#include <fmt/core.h>

#include <bit>
#include <chrono>
#include <filesystem>

namespace braid {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum EventField { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum OtherField { kSummaryValue = 1, kValueTag = 1, kSimpleValue = 2, kSessionStatus = 1 };
constexpr uint64_t kSessionStart = 1;

template <class T>
std::string raw(T value) {
  return std::string(bytes_of(std::span<const T>(&value, 1)));
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

// A field is its number and wire type, and then its value.
std::string field(int number, uint64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, double value) { return varint(number << 3 | 1) + raw(value); }
std::string field(int number, float value) { return varint(number << 3 | 5) + raw(value); }
std::string field(int number, std::string_view bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + std::string(bytes);
}

// The bytes and their CRC-32C, which is rotated and offset as TensorBoard's record format requires.
std::string with_crc(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ ((crc & 1) != 0 ? 0x82f63b78U : 0);
  }
  return bytes + raw(std::rotr(~crc, 15) + 0xa282ead8U);
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Readers take a folder's files in the order of their names.
std::string next_path(const std::string& folder) {
  make_folders(folder);
  const auto earlier = std::distance(std::filesystem::directory_iterator(folder), {});
  return fmt::format("{}/events.out.tfevents.{:.0f}.braid.{:06}", folder, seconds_now(), earlier);
}

}  // namespace

EventFile::EventFile(const std::string& folder, int64_t first_step)
    : file_(next_path(folder), File::Mode::Create) {
  write_event(0, field(kFileVersion, "brain.Event:2"));
  write_event(first_step, field(kSessionLog, field(kSessionStatus, kSessionStart)));
}

void EventFile::add(int64_t step, const std::vector<std::pair<std::string_view, double>>& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars)
    summary += field(kSummaryValue, field(kValueTag, tag) + field(kSimpleValue, static_cast<float>(value)));
  write_event(step, field(kSummary, summary));
}

void EventFile::write_event(int64_t step, const std::string& content) {
  const std::string event =
      field(kWallTime, seconds_now()) + field(kStep, static_cast<uint64_t>(step)) + content;
  file_.append(with_crc(raw<uint64_t>(event.size())) + with_crc(event));
}

}  // namespace braid
