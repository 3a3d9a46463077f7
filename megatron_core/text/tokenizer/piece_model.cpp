#include "megatron_core/text/tokenizer/piece_model.h"

#include <openssl/evp.h>

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "megatron_core/io/json.h"
#include "megatron_core/support/text.h"
#include "megatron_core/support/unicode.h"
#include "megatron_core/text/regex.h"
#include "megatron_core/text/tokenizer/vocabulary.h"

namespace braid {
namespace {

using Kind = PieceModel::Kind;

// One field of a protocol buffer. A number or a float's bits are in `value`, and anything else in `bytes`.
struct ProtoField {
  uint64_t number = 0, value = 0;
  std::string_view bytes;
};

std::vector<ProtoField> proto_fields(std::string_view message) {
  const auto take = [&](uint64_t count) {
    if (count > message.size()) refuse("this is not a SentencePiece model");
    const std::string_view taken = message.substr(0, count);
    message.remove_prefix(count);
    return taken;
  };
  const auto take_number = [&] {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(1).front());
      number |= uint64_t{byte & 127U} << shift;
      if (byte < 128) break;
    }
    return number;
  };
  enum WireType { kNumber = 0, kEightBytes = 1, kCounted = 2, kFourBytes = 5 };
  std::vector<ProtoField> fields;
  while (!message.empty()) {
    const uint64_t tag = take_number(), type = tag % 8;
    ProtoField& field = fields.emplace_back(ProtoField{.number = tag / 8});
    if (type == kNumber) field.value = take_number();
    if (type == kCounted) field.bytes = take(take_number());
    if (type == kEightBytes) take(8);
    if (type == kFourBytes) take(4).copy(reinterpret_cast<char*>(&field.value), 4);
  }
  return fields;
}

PieceModel::Entry read_piece_entry(std::string_view message) {
  PieceModel::Entry entry;
  for (const ProtoField& field : proto_fields(message)) {
    if (field.number == 1) entry.text = field.bytes;
    if (field.number == 2) entry.score = std::bit_cast<float>(static_cast<uint32_t>(field.value));
    if (field.number == 3) entry.kind = static_cast<Kind>(field.value);
  }
  return entry;
}

[[noreturn]] void refuse_piece_option(std::string_view option) {
  refuse(
      "transformers cannot tokenize as a SentencePiece model with {} does; train the tokenizer without that "
      "option, or tokenize the data yourself, as input_ids or .bin/.idx",
      option);
}

std::string base64_of(std::string_view bytes) {
  std::vector<unsigned char> text((bytes.size() + 2) / 3 * 4 + 1);  // with a closing zero
  const int size = EVP_EncodeBlock(text.data(), reinterpret_cast<const unsigned char*>(bytes.data()),
                                   static_cast<int>(bytes.size()));
  return {text.begin(), text.begin() + size};
}

Json replacing(const char* kind, std::string_view pattern, std::string_view content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

Json splitting(const std::string& pattern, const char* behavior) {
  return {{"type", "Split"}, {"pattern", {{"Regex", pattern}}}, {"behavior", behavior}, {"invert", false}};
}

Json piece_normalizers(const PieceModel& model, bool is_legacy) {
  Json steps = Json::array();
  if (!model.character_map.empty())
    steps.push_back({{"type", "Precompiled"}, {"precompiled_charsmap", base64_of(model.character_map)}});
  if (!is_legacy) return steps;
  if (model.removes_extra_spaces) {
    steps.push_back(replacing("Regex", " {2,}", " "));
    steps.push_back(replacing("Regex", fmt::format(R"(\A |[ {}]+\z)", kPieceSpace), ""));
  }
  if (model.adds_space) steps.push_back({{"type", "Prepend"}, {"prepend", kPieceSpace}});
  steps.push_back(replacing("String", " ", kPieceSpace));
  return steps;
}

// A pattern that ends within `text`. Unknown characters in a row are one token, so it parts no two of them if
// it can help it.
std::string cut_within(std::string_view text, const std::unordered_set<std::string_view>& known) {
  const auto is_beside_known = [&](size_t at) {
    const std::string_view before = text.substr(0, at), after = text.substr(at);
    return !continues_character(after.front()) &&
           (known.contains(after.substr(0, first_character(after).size)) ||
            known.contains(before.substr(at - last_character(before).size)));
  };
  size_t cut = 1;
  while (cut < text.size() && !is_beside_known(cut)) ++cut;
  if (cut == text.size()) cut = first_character(text).size;
  return fmt::format("{}(?={})", Regex::escaped(text.substr(0, cut)), Regex::escaped(text.substr(cut)));
}

// SentencePiece takes a user-defined piece whole, and never reads a piece such as <s> or <0x41> from text.
// The tokenizers library knows no kinds of pieces, so the text is cut around the former, and within the
// latter.
Json piece_splitters(const PieceModel& model, bool is_legacy) {
  Json steps = Json::array();
  if (!is_legacy) {
    steps.push_back(
        {{"type", "Metaspace"}, {"replacement", kPieceSpace}, {"prepend_scheme", "first"}, {"split", false}});
  }
  std::vector<std::string> whole, unread;
  std::unordered_set<std::string_view> known;
  for (const PieceModel::Entry& piece : model.pieces) known.insert(piece.text);
  if (model.has_byte_fallback) unread.emplace_back("<(?=0x[0-9A-F]{2}>)");
  for (const PieceModel::Entry& piece : model.pieces) {
    if (piece.kind == Kind::UserDefined) whole.push_back(piece.text);
    if (piece.kind == Kind::Control || piece.kind == Kind::Unknown)
      unread.push_back(cut_within(piece.text, known));
  }
  std::ranges::stable_sort(whole, std::greater(), &std::string::size);
  std::ranges::transform(whole, whole.begin(), Regex::escaped);
  if (!whole.empty()) steps.push_back(splitting(join(whole, "|"), "Isolated"));
  steps.push_back(splitting(join(unread, "|"), "MergedWithPrevious"));
  return steps;
}

// SentencePiece joins the two neighbours that form the piece with the highest score.
Json piece_merges(std::vector<PieceModel::Entry> pieces) {
  std::erase_if(pieces, [](const PieceModel::Entry& piece) { return piece.kind != Kind::Normal; });
  std::ranges::stable_sort(pieces, std::greater(), &PieceModel::Entry::score);
  std::unordered_set<std::string_view> known;
  for (const PieceModel::Entry& piece : pieces) known.insert(piece.text);
  Json merges = Json::array();
  for (const PieceModel::Entry& piece : pieces) {
    const std::string_view text = piece.text;
    for (size_t cut = text.size() - 1; cut > 0; --cut) {
      if (known.contains(text.substr(0, cut)) && known.contains(text.substr(cut)))
        merges.push_back(Json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return merges;
}

Json piece_vocabulary(const PieceModel& model) {
  const auto& pieces = model.pieces;
  const auto unknown = std::ranges::find(pieces, Kind::Unknown, &PieceModel::Entry::kind);
  Json file{{"byte_fallback", model.has_byte_fallback}};
  if (model.algorithm == PieceModel::Algorithm::Unigram) {
    file.update({{"type", "Unigram"}, {"unk_id", unknown - pieces.begin()}});
    for (const PieceModel::Entry& piece : pieces)
      file["vocab"].push_back(Json::array({piece.text, piece.score}));
    return file;
  }
  file.update({{"type", "BPE"},
               {"unk_token", unknown->text},
               {"fuse_unk", true},
               {"ignore_merges", std::ranges::count(pieces, Kind::UserDefined, &PieceModel::Entry::kind) > 0},
               {"merges", piece_merges(pieces)}});
  for (size_t id = 0; id < pieces.size(); ++id) file["vocab"][pieces[id].text] = id;
  return file;
}

void read_trainer(std::string_view bytes, PieceModel& model) {
  for (const ProtoField& field : proto_fields(bytes)) {
    if (field.number == 3) model.algorithm = static_cast<PieceModel::Algorithm>(field.value);
    if (field.number == 24 && field.value != 0) refuse_piece_option("treat_whitespace_as_suffix");
    if (field.number == 35) model.has_byte_fallback = field.value != 0;
  }
}

void read_normalizer(std::string_view bytes, PieceModel& model) {
  for (const ProtoField& field : proto_fields(bytes)) {
    if (field.number == 2) model.character_map = field.bytes;
    if (field.number == 3) model.adds_space = field.value != 0;
    if (field.number == 4) model.removes_extra_spaces = field.value != 0;
  }
}

}  // namespace

PieceModel::PieceModel(std::string_view bytes) {
  enum Part { kPiece = 1, kTrainer = 2, kNormalizer = 3 };
  for (const ProtoField& part : proto_fields(bytes)) {
    if (part.number == kPiece) pieces.push_back(read_piece_entry(part.bytes));
    if (part.number == kTrainer) read_trainer(part.bytes, *this);
    if (part.number == kNormalizer) read_normalizer(part.bytes, *this);
  }
  if (algorithm == Algorithm::Word) refuse_piece_option("model_type=word");
}

Json PieceModel::as_tokenizer_json(bool is_legacy) const {
  Json decoders =
      Json::array({replacing("String", kPieceSpace, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}});
  if (adds_space) decoders.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {{"version", "1.0"},
          {"normalizer", {{"type", "Sequence"}, {"normalizers", piece_normalizers(*this, is_legacy)}}},
          {"pre_tokenizer", {{"type", "Sequence"}, {"pretokenizers", piece_splitters(*this, is_legacy)}}},
          {"decoder", {{"type", "Sequence"}, {"decoders", decoders}}},
          {"model", piece_vocabulary(*this)}};
}

}  // namespace braid
