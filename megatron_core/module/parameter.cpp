#include "megatron_core/module/parameter.h"

#include "megatron_core/support/error.h"

namespace braid {

Lease::Lease(const Parameter& parameter, ParameterStore::Part part)
    : tensor_(parameter.store().acquire(parameter, part)), parameter_(&parameter), part_(part) {}

Lease::~Lease() {
  if (parameter_ != nullptr) parameter_->store().release(*parameter_, part_);
}

Parameter::Parameter(ParameterSpec spec, Share share) : spec_(std::move(spec)) {
  const auto held = [&](int64_t extent, Split axis) {
    return spec_.split == axis ? even_part(extent, share.count, share.index) : Range{0, extent};
  };
  int64_t offset = 0;
  for (const Segment& segment : spec_.segments) {
    pieces_.push_back(
        {segment.name, held(segment.rows, Split::Rows), held(spec_.columns, Split::Columns), offset});
    require(pieces_.back().size() > 0, "{} is too small to split {} ways", segment.name, share.count);
    offset += pieces_.back().size();
  }
}

void Parameter::set_dtype(DType dtype) {
  require(store_ == nullptr, "{} cannot change type once it has storage", name());
  if (!spec_.stays_fp32) dtype_ = dtype;
}

void Parameter::freeze() {
  require(store_ == nullptr, "{} cannot be frozen once it has storage", name());
  spec_.trainable = false;
}

void Parameter::shorten_stack(int64_t experts) {
  require(store_ == nullptr && format_ == nullptr, "{} cannot be shortened once it has storage", name());
  spec_.segments.resize(spec_.segments.size() / spec_.stacked * experts);
  pieces_.resize(spec_.segments.size());
  spec_.stacked = experts;
}

void Parameter::set_format(const WeightFormat& format, std::vector<MatrixPart> parts) {
  require(store_ == nullptr && !spec_.trainable && parts.size() == pieces_.size(), "{} cannot take a format",
          name());
  format_ = &format;
  parts_ = std::move(parts);
  dtype_ = DType::Int32;
}

int64_t Parameter::stored_size() const {
  int64_t words = 0;
  for (const MatrixPart& part : parts_) words += format_->words(part);
  return format_ != nullptr ? words : size();
}

ParameterStore& Parameter::store() const {
  require(store_ != nullptr, "{} has no storage yet", name());
  return *store_;
}

void Parameter::hold_constant() {
  require(!spec_.trainable, "{} trains, and is not constant", name());
  if (!is_written_) kept_forms_ = std::make_shared<KeptForms>();
}

void Parameter::expect_writes() {
  require(store_ == nullptr, "{} must expect writes before it has storage", name());
  is_written_ = true;
}

void Parameter::contribution_landed() {
  if (--expected_ == 0) store().gradient_complete(*this);
}

Lease gradient_of(const Parameter* parameter) {
  if (!is_trainable(parameter)) return {};
  return {*parameter, ParameterStore::Part::Gradient};
}

}  // namespace braid
