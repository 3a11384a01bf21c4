// flang has no hook for MLIR passes. A plugin action replaces the action that the command line asked for, so this one
// runs that action itself, and calls the Rust pass between lowering and code generation.

#include "analysis.h"

#include "flang/Frontend/FrontendPluginRegistry.h"
#include "flang/FrontendTool/Utils.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileUtilities.h"

#include <cstdio>
#include <unistd.h>

using namespace Fortran;
using namespace Fortran::frontend;

// src/lib.rs and src/options.rs define and describe these.
extern "C" {
struct FxlaOptions {
  bool contract, silenceWarnings, warningsAreErrors, remarkLifted, remarkNative;
};
struct FxlaScan {
  const char *firstRegion;
  bool hasDeviceDirective;
};
FxlaScan fxla_scan_source(const char *cooked, size_t length);
bool fxla_warn_openmp_is_off(FxlaOptions, const char *file, unsigned line, unsigned column);
bool fxla_rewrite_module(FxlaOptions, void *module);
bool fxla_report_module(FxlaOptions, void *module, const char *path, bool asCompiled);
}

namespace {

char **firstArgument, **endOfArguments;

// glibc passes the program's arguments to a library's constructors. The first two are flang and -fc1.
__attribute__((constructor)) void keepCommandLine(int count, char **arguments) {
  firstArgument = arguments + 2;
  endOfArguments = arguments + count;
}

// What the command line says that flang's own reading of it has lost.
struct Request {
  ActionKind action;
  bool namesOpenMPVersion = false;

  Request() {
    llvm::BumpPtrAllocator strings;
    llvm::SmallVector<const char *> all(firstArgument, endOfArguments), withoutPlugin;
    llvm::consumeError(llvm::cl::ExpansionContext(strings, llvm::cl::TokenizeGNUCommandLine).expandResponseFiles(all));
    for (size_t i = 0; i < all.size(); ++i) {
      llvm::StringRef argument = all[i];
      namesOpenMPVersion |= argument.starts_with("-fopenmp-version=");
      if (argument == "-plugin")
        ++i;
      else
        withoutPlugin.push_back(all[i]);
    }
    CompilerInvocation invocation;
    auto quiet = CompilerInstance::createDiagnostics(invocation.getDiagnosticOpts(), new clang::IgnoringDiagConsumer);
    CompilerInvocation::createFromArgs(invocation, withoutPlugin, *quiet, "flang");
    action = invocation.getFrontendOpts().programAction;
  }
};

std::optional<BackendActionTy> backendFor(ActionKind action) {
  switch (action) {
  case EmitObj: return BackendActionTy::Backend_EmitObj;
  case EmitAssembly: return BackendActionTy::Backend_EmitAssembly;
  case EmitLLVM: return BackendActionTy::Backend_EmitLL;
  case EmitLLVMBitcode: return BackendActionTy::Backend_EmitBC;
  case EmitFIR: return BackendActionTy::Backend_EmitFIR;
  case EmitHLFIR: return BackendActionTy::Backend_EmitHLFIR;
  default: return std::nullopt;
  }
}

struct CodeGen : CodeGenAction {
  explicit CodeGen(BackendActionTy backend) : CodeGenAction(backend) {}
  // Null when the input is LLVM IR.
  mlir::Operation *module() { return mlirModule ? mlirModule->getOperation() : nullptr; }

  // Returns false if an error was printed. flang would go on after some, and drop what it could not lower.
  bool generate() {
    hasPrintedError = false;
    if (mlirCtx)
      mlirCtx->getDiagEngine().registerHandler(fxla::noteErrorsIn(hasPrintedError));
    llvm::consumeError(execute());
    return !hasPrintedError;
  }
  bool hasPrintedError;

  // As `beginSourceFile`, but by way of `fxla::Analysis`.
  bool beginWithOpenMP(CompilerInstance &compiler, const FrontendInputFile &input) {
    if (!fxla::Analysis().beginSourceFile(compiler, input))
      return false;
    // Reading an empty MLIR file makes flang set up its contexts.
    llvm::SmallString<128> empty;
    if (std::error_code error = llvm::sys::fs::createTemporaryFile("fxla", "mlir", empty)) {
      llvm::errs() << "error: cannot make a temporary file: " << error.message() << "\n";
      return false;
    }
    llvm::FileRemover remover(empty);
    if (!beginSourceFile(compiler, FrontendInputFile(empty, Language::MLIR)))
      return false;
    setCurrentInput(input);
    mlirModule = fxla::lowerTree(compiler, *mlirCtx);
    return module();
  }
};

// Replaces stdin with a file of the same text, which can be read twice.
void spoolStandardInput() {
  auto text = llvm::MemoryBuffer::getSTDIN();
  if (FILE *spool = text ? std::tmpfile() : nullptr) {
    std::fwrite((*text)->getBufferStart(), 1, (*text)->getBufferSize(), spool);
    std::rewind(spool);
    dup2(fileno(spool), STDIN_FILENO);
  }
}

class Action : public PluginParseTreeAction {
  bool beginSourceFileAction() override {
    CompilerInvocation &invocation = getInstance().getInvocation();
    options = {invocation.getLangOpts().getFPContractMode() != common::LangOptions::FPM_Off,
               invocation.getDisableWarnings(), invocation.getWarnAsErr(),
               invocation.getCodeGenOpts().OptimizationRemark.patternMatches("fxla"),
               invocation.getCodeGenOpts().OptimizationRemarkMissed.patternMatches("fxla")};
    ownsDirectives = false;
    bool ok = getCurrentInput().getKind().getLanguage() != Language::Fortran || scanDirectives();
    // The inner action defines the macros again, now for the right version of OpenMP.
    invocation.getFortranOpts().predefinitions.clear();
    return check(ok);
  }

  // Looks at the source as flang's parser will see it: after includes, macros and continuation lines.
  bool scanDirectives() {
    CompilerInvocation &invocation = getInstance().getInvocation();
    parser::Options scan = invocation.getFortranOpts();
    bool hasOpenMP = scan.features.IsEnabled(common::LanguageFeature::OpenMP);
    scan.features.Enable(common::LanguageFeature::OpenMP);
    scan.prescanAndReformat = false;
    for (auto &[name, value] : scan.predefinitions)
      if (name == "_OPENMP" && !request.namesOpenMPVersion)
        value = "202411";

    parser::AllSources sources;
    parser::AllCookedSources cookedSources(sources);
    parser::Parsing parsing(cookedSources);
    bool isStandardInput = getCurrentFile() == "-";
    if (isStandardInput)
      spoolStandardInput();
    bool scanned = parsing.Prescan(getCurrentFile().str(), scan);
    if (isStandardInput)
      lseek(STDIN_FILENO, 0, SEEK_SET);
    if (!scanned)
      return true;

    parser::CharBlock cooked = parsing.cooked().AsCharBlock();
    auto [directive, hasDeviceDirective] = fxla_scan_source(cooked.begin(), cooked.size());
    if (common::LangOptions &language = invocation.getLangOpts(); hasOpenMP && !language.OpenMPSimd) {
      if ((directive || hasDeviceDirective) && !request.namesOpenMPVersion)
        language.OpenMPVersion = directive ? 60 : 52;
      ownsDirectives = language.OMPTargetTriples.empty() && !language.OpenMPIsTargetDevice;
    }
    if (hasOpenMP || !directive)
      return true;
    auto place = cookedSources.GetSourcePositionRange(parser::CharBlock(directive));
    return !place ||
           fxla_warn_openmp_is_off(options, place->first.path->c_str(), place->first.line, place->first.column);
  }

protected:
  Request request;
  FxlaOptions options;
  // False without OpenMP, and under flang's own offloading.
  bool ownsDirectives;

  bool begin(CodeGen &inner) {
    if (!ownsDirectives)
      return inner.beginSourceFile(getInstance(), getCurrentInput());
    bool ok = inner.beginWithOpenMP(getInstance(), getCurrentInput());
    return !getInstance().getDiagnostics().hasErrorOccurred() && check(ok);
  }

  // What went wrong has been said; this sets flang's exit status.
  bool check(bool ok) {
    clang::DiagnosticsEngine &diagnostics = getInstance().getDiagnostics();
    if (!ok)
      diagnostics.Report(diagnostics.getCustomDiagID(clang::DiagnosticsEngine::Error, "Could not compile %0"))
          << getCurrentFile();
    return ok;
  }
};

class Compile : public Action {
  void executeAction() override {
    CompilerInstance &instance = getInstance();
    if (auto backend = backendFor(request.action)) {
      CodeGen inner(*backend);
      if (!begin(inner))
        return;
      if (!inner.module() || check(fxla_rewrite_module(options, inner.module())))
        check(inner.generate() || instance.getDiagnostics().hasErrorOccurred());
      inner.endSourceFile();
    } else if (ownsDirectives && request.action == ParseSyntaxOnly) {
      fxla::Analysis().beginSourceFile(instance, getCurrentInput());
    } else if (FrontendOptions &frontend = instance.getFrontendOpts(); frontend.programAction == PluginAction) {
      // No code is generated, so flang starts again with its own action, for all inputs at once.
      frontend.programAction = request.action;
      frontend.llvmArgs.clear();
      frontend.mlirArgs.clear();
      executeCompilerInvocation(&instance);
    }
  }
};

template <bool asCompiled> class Report : public Action {
  void executeAction() override {
    CodeGen inner(BackendActionTy::Backend_EmitHLFIR);
    if (!begin(inner))
      return;
    const char *path = getInstance().getFrontendOpts().outputFile.c_str();
    check(inner.module() && fxla_report_module(options, inner.module(), path, asCompiled));
    inner.endSourceFile();
  }
};

FrontendPluginRegistry::Add<Compile> compile("fxla", "Run array regions on XLA");
FrontendPluginRegistry::Add<Report<false>> report("fxla-report", "Write the regions and their kernels for translation");
FrontendPluginRegistry::Add<Report<true>> explain("fxla-explain", "Write the kernels that a compile makes");

} // namespace
