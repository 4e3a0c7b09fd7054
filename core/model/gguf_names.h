// Where a GGUF file keeps each tensor that the assembler asks for by its name in Transformers.
#pragma once

#include "gguf/gguf_header.h"
#include "model/spec.h"

#include <optional>
#include <set>

namespace kvscope {

struct GgufPlace {
    // What the converter did to the values. It also drops or adds dimensions of length 1, in any form.
    enum class Form {
        Same,
        Reshaped,
        Transposed,
        ReversedAndTransposed,  // the rows were put in reverse order first
        NegativeExponential,
        SplitByLayer,  // `name` is the first of several tensors, each of which holds one index of the first dimension
    };

    std::string name;
    Form form = Form::Same;
    std::int64_t storedRows = 0;  // if not 0, the stored tensor has this many rows, and ours start at `firstRow`
    std::int64_t firstRow = 0;
    int experts = 0;  // if not 0, the stored tensor stacks this many, and ours is number `expert`
    int expert = 0;
    std::vector<std::string> laterNames;  // see SplitByLayer
};

class GgufNames {
public:
    // Converters differ in what they fuse and in a few names, and `tensors` shows which choices the file made. The
    // file's last `predictionLayers` blocks predict further tokens, and are not run.
    GgufNames(const ModelSpec& spec, const GgufTensors& tensors, int predictionLayers = 0);

    // Nothing if the family has no such tensor. The file may lack the one that is returned.
    std::optional<GgufPlace> placeOf(const std::string& name) const;

    // The tensor that scales a stored matrix, if the file has it. Nothing if the family gives that name another use.
    std::optional<std::string> scalesOf(const std::string& ggufName) const;

    // Whether the results are the same without this tensor of the file.
    bool isUnread(const std::string& ggufName) const;

    // Throws an Error that names a tensor for which this family has no use, or whose type cannot be run.
    void requireKnownTensors(const GgufHeader& header) const;

    [[noreturn]] void refuseLeftOver(std::string_view ggufName, const std::string& source) const;

private:
    class Lister;

    // Whether `ggufName` is the name of a weight that is read, with `ending` in the place of ".weight".
    bool isCompanion(const std::string& ggufName, std::string_view ending) const;

    std::string family_;
    std::map<std::string, GgufPlace> places_;  // by Transformers' names, with # for the number of an expert
    std::set<std::string> read_;               // the stored tensors that those places name
    std::set<std::string> unreadPrefixes_;     // of whole blocks and of modules
};

// Whether a converter may have reordered this module's rows or columns in a way that the assembler does not repeat for
// an adapter's update. `spec` is of a GGUF file.
bool ggufReordersModule(const ModelSpec& spec, std::string_view module);

}  // namespace kvscope
