// Attention while generating. Which tokens share a pass, and where a prompt is cut, depend on the other
// requests. So one path takes all the queries of a kind of attention, be they single or of a prompt: cuDNN's
// paged form, if each of its plans passes a trial, and otherwise braid's own kernel. Exact mode takes the
// blocked path.
#pragma once

#include <map>

#include "megatron_core/backend/attention_load.h"
#include "megatron_core/backend/cuda/matmul.h"
#include "megatron_core/backend/cuda/paged_trial.h"

namespace braid::cuda {

class PagedAttention : Pinned {
 public:
  // `backend` owns this object, and lends memory for the trials.
  PagedAttention(Backend& backend, Queue& queue, Matmul& matmul, FusedAttention& fused)
      : backend_(backend), queue_(queue), matmul_(matmul), fused_(fused) {}

  void run(const kernel::PagedAttention& op);
  // Builds and tries every plan that passes of up to these sequences and tokens can need. Returns words that
  // complete "attention is ...".
  std::string prepare(const AttentionLoad& load, int64_t sequences, int64_t tokens);

 private:
  // What is known of one kind of attention.
  struct Record {
    std::string refusal;          // why the library takes none of it
    int64_t least_keys = 0;       // that a plan is built for, so that one length serves a prepared run
    PagedTrial::Results results;  // which every accepted plan has given
    std::map<PagedShape, std::string> verdicts;  // empty for an accepted plan
    bool has_told = false;
  };

  Record& record_of(const PagedShape& kind);
  std::optional<PagedShape> choose_plan(const kernel::PagedAttention& op);
  const std::string& verdict_on(const PagedShape& shape, Record& record);
  std::string try_plan(const PagedShape& shape, Record& record);
  std::string try_gathered(const PagedShape& kind);
  void run_fused(const kernel::PagedAttention& op, const PagedShape& shape);
  void run_gathered(const kernel::PagedAttention& op);

  Backend& backend_;
  Queue& queue_;
  Matmul& matmul_;
  FusedAttention& fused_;
  std::map<PagedShape, Record> records_;  // by kind: a shape without its three sizes
};

}  // namespace braid::cuda
