// Reads the rows of a CSV or TSV file as records, through libcsv.
#pragma once

#include <memory>

#include "megatron_core/data/records/record.h"

namespace braid {

// The first row below any title names the fields, and rows of units or totals are passed over. Every cell is
// text, exactly as it stands: 007 stays 007. The delimiter is whichever of comma, semicolon, tab and bar the
// first row has most of, unless the file's name ends in .tsv or its first line is Excel's "sep=;".
std::unique_ptr<RecordReader> open_csv(const std::string& path, bool is_tsv);

}  // namespace braid
