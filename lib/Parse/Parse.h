// Parses one unit, with function bodies in users' files only.

#ifndef ATTNQUANT_PARSE_PARSE_H
#define ATTNQUANT_PARSE_PARSE_H

#include "Parse/Cache.h"
#include "Syntax/Program.h"

namespace attnquant::driver {

struct Parsed {
  /// Empty if there are errors.
  Program Code;
  std::optional<std::string> Errors;
};

Parsed parse(const Command &Unit, const Scan &Scanned, Sources &Files,
             Cache &Headers);

} // namespace attnquant::driver

#endif // ATTNQUANT_PARSE_PARSE_H
