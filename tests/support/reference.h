// Each operation's forward pass as its textbook formula, in double precision.
#pragma once

#include "megatron_core/autograd/ops.h"
#include "tests/support/matrix.h"

namespace braid::test::reference {

Matrix add(Matrix a, const Matrix& b, double b_factor = 1);
// Element by element. `b` may be a column, with a factor for each column of `a`.
Matrix multiply(Matrix a, const Matrix& b);
// `bias` is a column, added to every row.
Matrix add_to_rows(Matrix in, const Matrix& bias);
Matrix product(const Matrix& a, const Matrix& b);
Matrix side_by_side(const Matrix& left, const Matrix& right);

Matrix activation(const Matrix& in, ActivationKind kind, bool gated);
// Each run of weight.rows columns by itself.
Matrix norm(const Matrix& in, NormKind kind, double epsilon, const Matrix& weight, const Matrix* bias);
Matrix dropout(Matrix in, const MicroBatch& batch, const kernel::DropoutMask& mask);
// `angles` is [positions, pairs].
Matrix rotate(const Matrix& packed, const MicroBatch& batch, ops::HeadLayout heads, const Matrix& angles);
Matrix attention(const Matrix& packed, const MicroBatch& batch, ops::HeadLayout heads,
                 const kernel::DropoutMask& mask);
double cross_entropy(const Matrix& logits, const MicroBatch& batch);

}  // namespace braid::test::reference
