// The entry point of libbraid_arrow.so, which reads Parquet and Arrow files with Apache Arrow. Arrow's
// libraries are large, so the program loads the module only when it meets such a file.
#pragma once

#include "megatron_core/data/records/record.h"

// The caller owns the reader. This function and the reader's `next` throw for a file that
// they cannot read. A null field is left out of its record.
extern "C" braid::RecordReader* braid_open_table(const char* path, bool is_parquet);
