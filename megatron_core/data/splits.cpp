#include "megatron_core/data/splits.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "megatron_core/data/records/record_file.h"
#include "megatron_core/support/error.h"
#include "megatron_core/support/text.h"

namespace braid {
namespace {

std::string split_of_word(const std::string& word) {
  static const std::map<std::string, std::string> kWords{
      {"train", "train"},      {"training", "train"}, {"validation", "validation"},
      {"valid", "validation"}, {"val", "validation"}, {"dev", "validation"},
      {"test", "test"},        {"testing", "test"},   {"eval", "eval"},
      {"evaluation", "eval"},  {"holdout", "test"},   {"heldout", "test"}};
  const size_t ending = word.ends_with("set") ? 3 : word.ends_with("data") ? 4 : 0;  // as in trainset
  const auto found = kWords.find(word.substr(0, word.size() - ending));
  return found == kWords.end() ? "" : found->second;
}

std::vector<std::string> words_in(const std::string& name) {
  std::string letters;
  for (size_t i = 0; i < name.size(); ++i) {
    const bool begins_word =
        i > 0 && name[i] >= 'A' && name[i] <= 'Z' && name[i - 1] >= 'a' && name[i - 1] <= 'z';
    letters += (begins_word ? " " : "") + lowercase(name.substr(i, 1));
  }
  std::ranges::replace_if(letters, [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  std::vector<std::string> words = split(letters, ' ');
  std::erase(words, "");
  return words;
}

bool is_named_as_text(const std::string& path) {
  constexpr auto kExtensions = std::to_array<std::string_view>({"", ".txt", ".text", ".raw", ".tokens"});
  return std::ranges::count(kExtensions, extension_of(path)) > 0;
}

// The hub's shards are named SPLIT-00000-of-00004.
bool is_named_as_shard(const std::string& path) { return path.find("-of-0") != std::string::npos; }

struct SplitName {
  std::string split;     // empty if the path has no word for one
  std::string rest;      // the other words, up to the end of the folder's or file's name that has that word
  bool is_bare = false;  // whether that name is the word and nothing else, but for numbers and an extension
};

// The outermost bare name decides, as in train/test_3.txt; or else the innermost name with one split's word,
// as in training_data/my_test.csv.
SplitName split_name_of(const std::string& path) {
  const std::string extension = extension_of(path);
  const std::string stem = extension.empty() ? path : path.substr(0, lowercase(path).rfind(extension));
  SplitName found;
  std::string outer;
  for (const std::string& name : split(stem, '/')) {
    std::set<std::string> splits;
    std::string others, first;
    for (const std::string& word : words_in(name)) {
      const std::string own = split_of_word(word);
      if (own.empty() && word != "of") others += word + " ";
      if (!own.empty() && splits.insert(own).second && first.empty()) first = own;
    }
    if (splits.size() == 1 || (!splits.empty() && found.split.empty()))
      found = {first, outer + others, splits.size() == 1 && others.empty()};
    if (found.is_bare) break;
    outer += name + "/";
  }
  return found;
}

// Each file's split, or "" for a file of none. A table belongs to the split whose word it has. A text may
// have the word in its title, so it needs a bare name, or a twin of another split, as wiki.train.raw has in
// wiki.test.raw. Other files, such as programs, count only if every file has a word.
std::vector<std::string> splits_of(const std::vector<std::string>& paths) {
  std::vector<SplitName> names(paths.size());
  std::ranges::transform(paths, names.begin(), split_name_of);
  std::map<std::string, std::set<std::string>> twins;
  for (const SplitName& name : names) {
    if (!name.split.empty()) twins[name.rest].insert(name.split);
  }
  const bool are_all_named = std::ranges::count(names, "", &SplitName::split) == 0 &&
                             std::ranges::count(names, "train", &SplitName::split) > 0;
  std::vector<std::string> splits;
  for (size_t i = 0; i < paths.size(); ++i) {
    const bool counts = are_all_named || is_named_as_records(paths[i]) ||
                        (is_named_as_text(paths[i]) && (names[i].is_bare || twins[names[i].rest].size() > 1));
    splits.push_back(counts ? names[i].split : "");
  }
  return splits;
}

SplitChoice choose_training(const std::string& source, const std::vector<std::string>& names,
                            const std::vector<std::string>& splits) {
  constexpr int64_t kMostStrays = 10;
  const int64_t unnamed = std::ranges::count(splits, ""), training = std::ranges::count(splits, "train");
  const int64_t named = std::ssize(splits) - unnamed;
  if (training + unnamed == 0)
    refuse("'{}' has no train split, only held-out ones; to train on those, name their files", source);
  // Beside train and held-out files, a file of no split is something else, such as a list of labels. That
  // does not hold for a large collection, in which a few files happen to have such names.
  const bool takes_unnamed = training == 0 || training == named || unnamed > std::max(named, kMostStrays);
  bool has_train_shards = false;
  for (size_t i = 0; i < names.size(); ++i)
    has_train_shards = has_train_shards || (splits[i] == "train" && is_named_as_shard(names[i]));
  SplitChoice choice{"train"};
  for (size_t i = 0; i < names.size(); ++i) {
    const bool is_other_shard = has_train_shards && is_named_as_shard(names[i]);
    choice.takes.push_back(splits[i] == "train" || (splits[i].empty() && takes_unnamed && !is_other_shard));
  }
  return choice;
}

}  // namespace

SplitChoice choose_split(const std::string& source, const std::vector<std::string>& names, DataSplit wanted) {
  const std::vector<std::string> splits = splits_of(names);
  if (wanted == DataSplit::Training) return choose_training(source, names, splits);
  const auto has = [&](const std::string& split) { return std::ranges::count(splits, split) > 0; };
  std::vector<std::string> candidates{"test", "eval"};
  if (wanted == DataSplit::Validation) candidates = {"validation", "eval", "test"};
  if (!has("train")) candidates.emplace_back();
  const auto best = std::ranges::find_if(candidates, has);
  if (best == candidates.end() && wanted == DataSplit::Test)
    refuse("'{}' has no test split; to test on other files, name them", source);
  if (best == candidates.end()) {
    refuse(
        "'{}' has no validation or test split. Name the files to take, or hold out a part of the train "
        "split: "
        "with model.data.validation_fraction, or for a corpus with splits_string",
        source);
  }
  SplitChoice choice{*best};
  for (const std::string& split : splits) choice.takes.push_back(split == *best);
  return choice;
}

bool names_held_out_split(const std::string& word) {
  const std::string split = split_of_word(lowercase(word));
  return !split.empty() && split != "train";
}

bool mentions_split(const std::string& name) {
  return std::ranges::any_of(words_in(name),
                             [](const std::string& word) { return !split_of_word(word).empty(); });
}

}  // namespace braid
