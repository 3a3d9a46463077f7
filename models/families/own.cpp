#include "models/families/own.h"

#include <array>

#include "models/families/config_file.h"

namespace braid::families {
namespace {

struct StoredSize {
  const char* key;
  int64_t ModelShape::* field;
  int64_t limit = ModelShape::kSizeLimit;
};

constexpr auto kOwnSizes =
    std::to_array<StoredSize>({{"num_layers", &ModelShape::layers, ModelShape::kCountLimit},
                               {"hidden_size", &ModelShape::hidden_size},
                               {"num_attention_heads", &ModelShape::heads, ModelShape::kCountLimit},
                               {"num_query_groups", &ModelShape::key_heads},
                               {"kv_channels", &ModelShape::head_size},
                               {"ffn_hidden_size", &ModelShape::ffn_size},
                               {"vocab_size", &ModelShape::vocabulary_size},
                               {"max_position_embeddings", &ModelShape::max_positions}});

// Keeps the settings alive for a program's Architecture, which may refer to them.
class OwnArchitecture final : public Architecture {
 public:
  OwnArchitecture(const OwnModel& own, ModelSettings settings, const RankGroups& groups)
      : settings_(std::move(settings)), inner_(own.make(settings_, groups)) {}

  std::unique_ptr<Module> embeddings() override { return inner_->embeddings(); }
  std::unique_ptr<Module> layer(int64_t index) override { return inner_->layer(index); }
  std::unique_ptr<Module> head(Parameter* tied) override { return inner_->head(tied); }
  std::vector<Carried> carried(int64_t layer) const override { return inner_->carried(layer); }

 private:
  ModelSettings settings_;
  std::unique_ptr<Architecture> inner_;
};

class Own final : public ModelFamily {
 public:
  explicit Own(const OwnModel& own) : ModelFamily(own.name, ""), own_(own) {}

  void read(const Json& file, Model& model) const override {
    for (const auto& [key, field, limit] : kOwnSizes) model.config.*field = read_size(file, key, 0, limit);
    model.options = own_.options;
    const Json stored = file.value("own", Json::object());
    for (const auto& item : stored.items()) {
      if (!own_.options.contains(item.key())) refuse("{} has no option '{}'", model_type, item.key());
      model.options[item.key()] = item.value();
    }
  }

  Json write(const Model& model) const override {
    Json file{{"own", model.options}};
    for (const StoredSize& size : kOwnSizes) file[size.key] = model.config.*size.field;
    return file;
  }

  std::unique_ptr<Architecture> make(const Model& model, const RankGroups& groups) const override {
    const GptConfig& config = model.config;
    const ModelSettings settings{.layers = config.layers,
                                 .hidden_size = config.hidden_size,
                                 .heads = config.heads,
                                 .key_heads = config.key_heads,
                                 .head_size = config.head_size,
                                 .ffn_size = config.ffn_size,
                                 .vocabulary_size = config.vocabulary_size,
                                 .max_positions = config.max_positions,
                                 .init_deviation = config.init_deviation,
                                 .options = model.options};
    return std::make_unique<OwnArchitecture>(own_, settings, groups);
  }

  // The shared blocks' keys have no effect on a program's own model, so they must not affect its files.
  Model stored_form(const Model& trained) const override {
    Model stored = trained;
    static_cast<GptShape&>(stored.config) = {trained.shape()};
    return stored;
  }

  void declare(Model& model, const config::Section& keys,
               const config::Condition& is_restored) const override {
    model.config.declare(
        keys,
        keys.unused_if([this, &model] { return model.family == this; }, "this program has its own model"),
        is_restored);
    model.options = own_.options;
    for (auto& [name, value] : model.options)
      keys.section("own")
          .key(name, value, "An option of this program's model.")
          .on_resume(config::OnResume::SameModel);
  }

 private:
  const OwnModel& own_;
};

}  // namespace

std::unique_ptr<ModelFamily> own(const OwnModel& model) { return std::make_unique<Own>(model); }

}  // namespace braid::families
