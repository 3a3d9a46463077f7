// The trials of whether a product's bits depend on its shape, for exact mode and for generation.
#pragma once

#include "megatron_core/backend/cuda/cuda_backend.h"
#include "megatron_core/backend/product_trial.h"

namespace braid::cuda {

// Computes a product whole, and then parts of it alone and as a batch, with each of the transposes that a
// pass uses. Does the same with a sum's leaves. Describes the first part whose bits differ; empty if none
// does.
std::string find_variation(CudaBackend& backend, const ProductTrial& trial);
// The same for runs of whole rows, with the algorithms that Backend::keep_rows_apart chooses.
std::string find_variation_of_rows(CudaBackend& backend, const ProductTrial& trial);

}  // namespace braid::cuda
