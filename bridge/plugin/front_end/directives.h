// flang 22 refuses, misreads or miscompiles many device directives, so it never sees them. Before names are resolved,
// each is respelt as the host OpenMP that flang handles well, after *notes* that say the rest:
//
//   !$omp target teams distribute map(to: a(1:n)) private(w)
//
//   associate (fxla.map.to => a(1:n)); end associate
//   associate (fxla.private => w); end associate
//   associate (fxla.directive.target => .false.); end associate
//   !$omp parallel
//     associate (fxla.directive.teams.distribute => .false.); end associate
//     !$omp parallel do private(w)
//
// flang checks and lowers a note's item as it does any expression. src/constructs/notes.rs reads the result.

#pragma once

#include "flang/Parser/parse-tree.h"
#include "flang/Semantics/semantics.h"

#include <set>

namespace fxla {

// The `parallel` construct that stands for a `target` construct.
struct Target {
  Fortran::parser::CharBlock directive;
  // The variables that its clauses name.
  std::set<std::string> named;
  // The categories that `defaultmap` makes firstprivate.
  std::set<Fortran::parser::OmpVariableCategory::Value> firstprivateCategories;
};

// Module files do not say which variables are `declare target`. So the module gets an empty type for each, which has
// the variable's name after this.
inline const std::string declaredMark = "fxla$";

struct Respelt {
  // The statements of each `workdistribute` region.
  std::vector<const Fortran::parser::Block *> regions;
  std::vector<Target> targets;
};

// flang cannot parse `parallel loop`. While this lives, the prescanned source says `teams loop` in its place.
class HiddenParallelLoops {
  std::vector<char *> places;

public:
  explicit HiddenParallelLoops(Fortran::parser::CharBlock cooked);
  ~HiddenParallelLoops();
};

Respelt respellDirectives(Fortran::parser::Program &, unsigned version);

// Call after names are resolved. Makes a stand-in privatise what its `target` construct would.
void settleSharing(const Target &, Fortran::semantics::SemanticsContext &);

} // namespace fxla
