// Knows which tensors a spec calls for, by which names, and how they make up its layers.
#pragma once

#include "model/tensor_placer.h"
#include "model/weights.h"

namespace kvscope {

class Assembler {
public:
    Assembler(const ModelSpec& spec, TensorSource& tensors, TensorPlacer::Place place);

    void addEmbedding(Weights& weights);
    void addLayer(int index, Weights& weights);  // a loop's later passes share the weights of its first
    void addHead(Weights& weights);              // a tied head shares the embedding table, if `weights` has it

    int highestAdapterRank() const { return placer_.highestAdapterRank(); }  // among the parts added so far

private:
    // There is one of these for each kind of mixer and feed-forward block.
    AttentionWeights assemble(const AttentionSpec& spec);
    DeltaNetWeights assemble(const DeltaNetSpec& spec);
    ShortConvolutionWeights assemble(const ShortConvolutionSpec& spec);
    Mamba2Weights assemble(const Mamba2Spec& spec);
    BlendedAttentionWeights assemble(const BlendedAttentionSpec& spec);
    DenseWeights assemble(const DenseSpec& spec);
    ExpertsWeights assemble(const ExpertsSpec& spec);
    BlendedExpertsWeights assemble(const BlendedExpertsSpec& spec);
    static NoBlock assemble(const NoBlock& spec) { return spec; }

    // The names that these take follow `prefix_`.
    DenseWeights dense(const DenseSpec& spec, const DenseNames& names, float scale);
    Linear linear(const std::string& module, int rows, int columns, bool hasBias = false, float scale = 1);
    const float* vector(const std::string& name, const Shape& shape);
    Norm norm(const std::string& module, int size, float factor = 1);
    Norm postNorm(const char* module);
    Convolution convolution(const std::string& module, int channels, int taps, bool hasBias);
    Convolution residualConvolution(const std::string& module, int channels, int taps, bool hasOwnWeights);
    RecurrenceWeights recurrence(const std::string& module, int heads, int normSize);
    BlendedInput blendedInput(int role, const std::string& blendModule, int queries, const std::string& normModule);

    bool headIsEmbedding();

    const ModelSpec& spec_;
    const ModuleNames& names_;
    TensorPlacer placer_;
    int storedLayer_ = 0;
    std::string prefix_;  // of the layer that is being added; empty for the embedding and the head
};

}  // namespace kvscope
