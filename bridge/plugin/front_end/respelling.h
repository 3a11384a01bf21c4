// Turns one device directive into notes and a stand-in, as directives.h describes.

#pragma once

#include "directives.h"
#include "parse_tree.h"

#include "flang/Parser/characters.h"
#include "flang/Parser/openmp-utils.h"
#include "flang/Parser/tools.h"

namespace fxla::respelling {

using Category = OmpVariableCategory::Value;

constexpr unsigned latestVersion = 60;
// Later versions spell `target data` and its likes with underscores.
constexpr unsigned namingVersion = 52;

inline std::string word(llvm::StringRef name) {
  std::string text = ToLowerCaseLetters(name.str());
  std::replace(text.begin(), text.end(), ' ', '.');
  return text;
}

struct ModifierWord {
  std::string operator()(const OmpMapper &mapper) const { return "mapper." + mapper.v.ToString(); }
  std::string operator()(const OmpIterator &) const { return "iterator"; }
  template <typename Modifier> std::string operator()(const Modifier &modifier) const {
    return word(Modifier::EnumToString(modifier.v));
  }
};

template <typename Modifiers> std::string modifierWords(const std::optional<Modifiers> &modifiers) {
  std::string words;
  if (modifiers)
    for (const auto &modifier : *modifiers)
      words += "." + std::visit(ModifierWord(), modifier.u);
  return words;
}

// What a procedure and its hosts declare, as far as it matters before names are resolved.
struct Declarations {
  std::map<std::string, std::vector<Name>> commonBlocks;
  // The common blocks that the procedure itself has named so far.
  std::set<std::string> ownBlocks;
  // Likewise its variables.
  std::set<std::string> ownVariables;
  std::set<std::string> dummies;
  std::map<std::string, size_t> assumedSizeRanks;
};

// Takes one directive apart, and builds the statements that replace it.
class Respelling {
public:
  Respelling(OmpDirectiveSpecification &begin, Directive enclosing, const Declarations &declared, Respelt &results)
      : id(begin.DirId()), enclosing(enclosing), declared(declared), results(results),
        source(begin.DirName().source.begin(), begin.source.end()), notePlace(nextPlace()) {}

  // Whether fxla takes over this directive. flang is left to refuse one that is malformed.
  bool applies(const OmpDirectiveSpecification &begin) const {
    auto isDependence = [](const OmpClause &clause) { return clause.Id() == Clause::OMPC_depend; };
    if (id == Directive::OMPD_taskwait)
      return llvm::any_of(begin.Clauses().v, isDependence);
    bool isOurs = isData() || has(Directive::OMPD_target) || has(Directive::OMPD_teams) ||
                  has(Directive::OMPD_distribute) || has(Directive::OMPD_loop) ||
                  (id == Directive::OMPD_workdistribute && isIn(Directive::OMPD_teams));
    return isOurs && llvm::all_of(begin.Clauses().v, [&](const OmpClause &clause) {
      auto allows = [&](Directive part) {
        return llvm::omp::isAllowedClauseForDirective(part, clause.Id(), latestVersion);
      };
      return allows(id) || llvm::any_of(llvm::omp::getLeafConstructs(id), allows);
    });
  }

  void takeClauses(OmpDirectiveSpecification &part) {
    if (auto &list = std::get<std::optional<OmpClauseList>>(part.t))
      clauses.splice(clauses.end(), list->v);
  }

  Block build(Block body) {
    if (id == Directive::OMPD_taskwait)
      return waitForDependences();
    if (isData())
      return data(std::move(body));
    return has(Directive::OMPD_target) ? target(std::move(body)) : threads(std::move(body));
  }

private:
  Directive id, enclosing;
  const Declarations &declared;
  Respelt &results;
  Clauses clauses;
  // What is left of the directive's text.
  CharBlock source;
  CharBlock notePlace;
  Block notes;
  std::set<std::string> named;

  // flang tells scopes apart by their text, so each construct that is built gets a letter of the directive's own.
  CharBlock nextPlace() {
    CharBlock place(source.begin(), 1);
    source = CharBlock(source.begin() + 1, source.end());
    return place;
  }

  bool has(Directive leaf) const { return llvm::is_contained(llvm::omp::getLeafConstructsOrSelf(id), leaf); }
  bool isIn(Directive leaf) const {
    return enclosing != Directive::OMPD_unknown && llvm::omp::getLeafConstructsOrSelf(enclosing).back() == leaf;
  }
  bool isData() const {
    return llvm::is_contained({Directive::OMPD_target_data, Directive::OMPD_target_enter_data,
                               Directive::OMPD_target_exit_data, Directive::OMPD_target_update},
                              id);
  }

  Clauses take(std::initializer_list<Clause> kinds) {
    Clauses taken;
    for (auto next = clauses.begin(); next != clauses.end();)
      if (auto clause = next++; llvm::is_contained(kinds, clause->Id()))
        taken.splice(taken.end(), clauses, clause);
    return taken;
  }

  void addNote(const std::string &words, Expr item) { notes.push_back(note(words, std::move(item), notePlace)); }
  void addNote(const std::string &words) { addNote(words, falseLiteral(notePlace)); }
  void addNote(const std::string &words, ScalarIntExpr &number) { addNote(words, std::move(number.thing.thing.value())); }

  // The notes so far, closed by the one that names their directive.
  Block endNotes(const std::string &name) {
    addNote("directive." + name);
    return std::exchange(notes, Block());
  }

  // A clause that stays on its construct is left whole, and the sections in it get no note.
  void noteItems(const std::string &words, const OmpClause &clause, bool staysOnConstruct) {
    auto add = [&](const Name &name) {
      named.insert(name.ToString());
      bool isMotion = llvm::is_contained({Clause::OMPC_map, Clause::OMPC_to, Clause::OMPC_from}, clause.Id());
      if (isMotion && !declared.dummies.count(name.ToString()))
        return addNote(words, expression(designator(name)));
      auto rank = declared.assumedSizeRanks.find(name.ToString());
      CharBlock percentLoc = spellPercentLoc(notePlace);
      Expr item = address(rank == declared.assumedSizeRanks.end() ? designator(name) : emptySection(name, rank->second),
                          percentLoc);
      notes.push_back(note(words, std::move(item), CharBlock(percentLoc.begin(), notePlace.end())));
    };
    for (OmpObject &object : const_cast<OmpObjectList *>(omp::GetOmpObjectList(clause))->v) {
      if (auto *designator = std::get_if<Designator>(&object.u)) {
        auto *reference = std::get_if<DataRef>(&designator->u);
        if (auto *name = reference ? std::get_if<Name>(&reference->u) : nullptr) {
          add(*name);
        } else if (!staysOnConstruct) {
          named.insert(GetFirstName(*designator).ToString());
          addNote(words, expression(std::move(*designator)));
        }
      } else if (auto *block = std::get_if<Name>(&object.u); block && declared.commonBlocks.count(block->ToString())) {
        llvm::for_each(declared.commonBlocks.at(block->ToString()), add);
      } else {
        addNote("undeclared_common_block");
      }
    }
  }

  // Notes the clauses that say where a directive runs and what it maps. Returns what waits for its dependences.
  Block noteDeviceClauses() {
    for (OmpClause &clause : take({Clause::OMPC_map, Clause::OMPC_to, Clause::OMPC_from, Clause::OMPC_is_device_ptr,
                                   Clause::OMPC_has_device_addr, Clause::OMPC_use_device_ptr,
                                   Clause::OMPC_use_device_addr, Clause::OMPC_in_reduction})) {
      std::string words = word(llvm::omp::getOpenMPClauseName(clause.Id()));
      if (auto *map = std::get_if<OmpClause::Map>(&clause.u))
        words += modifierWords(std::get<0>(map->v.t));
      else if (auto *to = std::get_if<OmpClause::To>(&clause.u))
        words += modifierWords(std::get<0>(to->v.t));
      else if (auto *from = std::get_if<OmpClause::From>(&clause.u))
        words += modifierWords(std::get<0>(from->v.t));
      noteItems(words, clause, /*staysOnConstruct=*/false);
    }
    for (OmpClause &clause : take({Clause::OMPC_device})) {
      auto &[modifiers, number] = std::get<OmpClause::Device>(clause.u).v.t;
      addNote("device" + modifierWords(modifiers), number);
    }
    for (OmpClause &clause : take({Clause::OMPC_if})) {
      auto &[modifiers, condition] = std::get<OmpClause::If>(clause.u).v.t;
      Directive part = modifiers ? std::get<0>(modifiers->front().u).v : Directive::OMPD_unknown;
      if (modifiers && part != id && part != Directive::OMPD_target)
        clauses.push_back(std::move(clause));
      else
        addNote(!modifiers && has(Directive::OMPD_parallel) ? "if.parallel" : "if",
                std::move(condition.thing.thing.value()));
    }
    return waitForDependences();
  }

  // Directives run undeferred, even with `nowait`. So no later task has to wait for them, and they only have to wait
  // for earlier ones, as an empty undeferred task does.
  Block waitForDependences() {
    take({Clause::OMPC_nowait});
    Block wait;
    if (Clauses dependences = take({Clause::OMPC_depend}); !dependences.empty()) {
      CharBlock place = nextPlace();
      ScalarLogicalExpr never(Logical(common::Indirection<Expr>(falseLiteral(place))));
      dependences.emplace_back(
          OmpClause::If(OmpIfClause(std::optional<std::list<OmpIfClause::Modifier>>(), std::move(never))));
      wait.push_back(blockConstruct(Directive::OMPD_task, std::move(dependences), Block(), place));
    }
    return wait;
  }

  void noteThreadCounts() {
    for (OmpClause &clause : take({Clause::OMPC_num_teams}))
      addNote("num_teams", std::get<1>(std::get<OmpClause::NumTeams>(clause.u).v.t).front());
    for (OmpClause &clause : take({Clause::OMPC_thread_limit}))
      addNote("thread_limit", std::get<1>(std::get<OmpClause::ThreadLimit>(clause.u).v.t).front());
  }

  void noteTheRest() {
    for (const OmpClause &clause : std::exchange(clauses, Clauses()))
      addNote(word(llvm::omp::getOpenMPClauseName(clause.Id())));
  }

  Block data(Block body) {
    Block statements = noteDeviceClauses();
    noteTheRest();
    statements.splice(statements.end(), endNotes(word(llvm::omp::getOpenMPDirectiveName(id, namingVersion))));
    if (id == Directive::OMPD_target_data)
      statements.push_back(blockConstruct(Directive::OMPD_taskgroup, {}, std::move(body), source));
    return statements;
  }

  Block target(Block body) {
    Block statements = noteDeviceClauses();
    Target found;
    for (OmpClause &clause : take({Clause::OMPC_defaultmap})) {
      auto &[behaviour, categories] = std::get<OmpClause::Defaultmap>(clause.u).v.t;
      addNote("defaultmap." + word(OmpDefaultmapClause::EnumToString(behaviour)) + modifierWords(categories));
      if (behaviour == OmpDefaultmapClause::ImplicitBehavior::Firstprivate)
        found.firstprivateCategories.insert(categories ? std::get<0>(categories->front().u).v : Category::All);
    }
    take({Clause::OMPC_allocate, Clause::OMPC_uses_allocators});
    bool isAlone = id == Directive::OMPD_target;
    for (const OmpClause &clause : clauses) {
      if (llvm::is_contained({Clause::OMPC_private, Clause::OMPC_firstprivate}, clause.Id()))
        noteItems("private", clause, /*staysOnConstruct=*/true);
      else if (llvm::is_contained({Clause::OMPC_reduction, Clause::OMPC_lastprivate, Clause::OMPC_linear}, clause.Id()))
        noteItems("result", clause, /*staysOnConstruct=*/true);
    }
    Clauses own = isAlone                               ? take({Clause::OMPC_private, Clause::OMPC_firstprivate})
                  : id == Directive::OMPD_target_simd ? take({Clause::OMPC_firstprivate})
                                                        : Clauses();
    if (!has(Directive::OMPD_teams))
      noteThreadCounts();
    if (isAlone)
      noteTheRest();
    statements.splice(statements.end(), endNotes("target"));

    found.directive = isAlone ? source : nextPlace();
    found.named = named;
    if (!isAlone) {
      notePlace = nextPlace();
      body = threads(std::move(body));
    }
    statements.push_back(blockConstruct(Directive::OMPD_parallel, std::move(own), std::move(body), found.directive));
    results.targets.push_back(std::move(found));
    return statements;
  }

  // Everything but `target`. Teams are threads: `teams` becomes `parallel`, and `distribute` becomes `parallel do`.
  Block threads(Block body) {
    using Binding = OmpBindClause::Binding;
    std::optional<Binding> binding;
    for (OmpClause &clause : take({Clause::OMPC_bind}))
      binding = std::get<OmpClause::Bind>(clause.u).v.v;
    noteThreadCounts();
    // `simd` may hold no other construct.
    bool isSimd = id == Directive::OMPD_target_simd || (id == Directive::OMPD_loop && isIn(Directive::OMPD_simd));
    keepHostClauses(isSimd);

    std::string name;
    for (Directive leaf : llvm::omp::getLeafConstructsOrSelf(id))
      if (leaf != Directive::OMPD_target && leaf != Directive::OMPD_workdistribute)
        name += word(llvm::omp::getOpenMPDirectiveName(leaf, namingVersion)) + ".";
    Directive host = isSimd ? Directive::OMPD_simd : Directive::OMPD_parallel_do;
    if (has(Directive::OMPD_loop) && !has(Directive::OMPD_parallel) && !isSimd) {
      bool isOrphan = enclosing == Directive::OMPD_unknown;
      if (has(Directive::OMPD_teams))
        name += "distribute.";
      else if (has(Directive::OMPD_target) || isIn(Directive::OMPD_target))
        name += "teams.distribute.";
      else if (binding == Binding::Thread)
        name += "serial.";
      else if (isIn(Directive::OMPD_teams) || (isOrphan && binding == Binding::Teams))
        name += "distribute.";
      else if (isIn(Directive::OMPD_parallel) || (isOrphan && binding == Binding::Parallel))
        host = Directive::OMPD_do;
      else if (!isOrphan && llvm::omp::getDirectiveAssociation(enclosing) == llvm::omp::Association::LoopNest)
        name += "parallel.";
      else
        name += "serial.";
    }

    Block statements;
    if (id == Directive::OMPD_workdistribute)
      return region(std::move(body));
    statements = endNotes(name.substr(0, name.size() - 1));
    if (llvm::omp::getDirectiveAssociation(id) == llvm::omp::Association::LoopNest) {
      statements.push_back(loopConstruct(host, std::move(clauses), std::move(body), source));
      return statements;
    }
    CharBlock place = source;
    if (has(Directive::OMPD_workdistribute)) {
      place = nextPlace();
      notePlace = nextPlace();
      body = region(std::move(body));
    }
    statements.push_back(blockConstruct(Directive::OMPD_parallel, std::move(clauses), std::move(body), place));
    return statements;
  }

  Block region(Block body) {
    Block statements = endNotes("workdistribute");
    statements.push_back(blockConstruct(Directive::OMPD_taskgroup, {}, std::move(body), source));
    auto &construct = std::get<common::Indirection<OpenMPConstruct>>(std::get<ExecutableConstruct>(statements.back().u).u);
    results.regions.push_back(&std::get<Block>(std::get<OmpBlockConstruct>(construct.value().u).t));
    return statements;
  }

  // Leaves the clauses that `parallel do`, or else `simd`, takes. The others are hints.
  void keepHostClauses(bool isSimd) {
    take({Clause::OMPC_allocate, Clause::OMPC_nontemporal, Clause::OMPC_aligned});
    if (!isSimd)
      take({Clause::OMPC_safelen, Clause::OMPC_simdlen});
    // On `distribute`, `linear` can name only the loop's own variable.
    if (has(Directive::OMPD_distribute))
      take({Clause::OMPC_linear});
    bool hasSchedule = llvm::any_of(clauses, [](const OmpClause &clause) { return clause.Id() == Clause::OMPC_schedule; });
    for (OmpClause &clause : take({Clause::OMPC_dist_schedule})) {
      clause.u = OmpClause::Schedule(OmpScheduleClause(std::optional<std::list<OmpScheduleClause::Modifier>>(),
                                                       OmpScheduleClause::Kind::Static,
                                                       std::move(std::get<OmpClause::DistSchedule>(clause.u).v)));
      if (!hasSchedule)
        clauses.push_back(std::move(clause));
    }
    for (OmpClause &clause : take({Clause::OMPC_if})) {
      auto modifiers = std::exchange(std::get<0>(std::get<OmpClause::If>(clause.u).v.t), std::nullopt);
      if (!modifiers || std::get<0>(modifiers->front().u).v != Directive::OMPD_simd)
        clauses.push_back(std::move(clause));
    }
    // A shared scalar that iterations assign keeps its last value anyway.
    clauses.remove_if([](const OmpClause &clause) {
      auto *last = std::get_if<OmpClause::Lastprivate>(&clause.u);
      return last && std::get<0>(last->v.t);
    });
  }
};

} // namespace fxla::respelling
