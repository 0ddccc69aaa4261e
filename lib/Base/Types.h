// The results of a run, as plain data: nothing here points into an AST.

#ifndef ATTNQUANT_BASE_TYPES_H
#define ATTNQUANT_BASE_TYPES_H

#include "Base/Findings.h"

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace attnquant {

/// A place in a user's file. Paths are absolute, with symbolic links resolved.
struct Place {
  std::string File;
  unsigned Line = 0;
  unsigned Column = 0;

  auto operator<=>(const Place &) const = default;
};

struct Note {
  Place Where;
  std::string Message;

  auto operator<=>(const Note &) const = default;
};

/// Something that the user should know. The remedy comes with the kind.
struct Finding {
  FindingKind Kind;
  Place Where;
  std::string Message;
  std::vector<Note> Notes = {};

  auto operator<=>(const Finding &) const = default;
};

enum class SiteStatus { Rewritten, Already, Skipped };

struct Operand {
  std::string Role;
  /// Empty in a skipped site.
  std::string Quantizer;
  /// The user's expression, which need not be UTF-8.
  std::string Text;
  /// Empty for the default, [..., token, channel].
  std::string Layout;
};

/// One attention computation.
struct Site {
  /// Empty when no class calls the function.
  std::string Owner;
  std::string Function;
  std::string Form;
  SiteStatus Status = SiteStatus::Skipped;
  Place Score;
  Place Context;
  std::vector<Operand> Operands;
  /// Why it was skipped. Also in Plan::Findings, unless the user asked for it.
  std::optional<Finding> Reason;
  /// The way from the score product to the context product, for --explain.
  std::vector<Note> Trace;
};

/// Replaces Length bytes at Offset. Only what attnquant wrote is ever removed.
struct Edit {
  unsigned Offset = 0;
  unsigned Length = 0;
  std::string Text;

  auto operator<=>(const Edit &) const = default;
};

struct FileEdit {
  /// The bytes that were parsed.
  std::string Original;
  /// In order, at distinct offsets, without overlap.
  std::vector<Edit> Edits;
};

/// A function whose other half lies in a translation unit not parsed yet.
struct Lead {
  enum class Wants {
    Definition,
    Callers,
    /// These two have no Name: they are about the classes of DeclaredIn.
    Includers,
    ChildUses,
  };
  Wants What;
  /// The unqualified name.
  std::string Name;
  /// A method's class, unqualified; empty for a free function.
  std::string Class;
  /// A unit of interest includes this file, and spells Name (and Class).
  std::string DeclaredIn;

  auto operator<=>(const Lead &) const = default;
};

struct Plan {
  std::vector<Site> Sites;
  std::vector<Finding> Findings;
  std::map<std::string, FileEdit> Files;
  /// Parse the units that these point to, if there are any, and plan again.
  std::vector<Lead> Leads;
};

} // namespace attnquant

#endif // ATTNQUANT_BASE_TYPES_H
