// The self-test notices small mistakes. They are planted in a device that otherwise hands its work to the CPU.
#include "diagnose/selftest.h"
#include "selftest/kernel_trial.h"

#include "cpu/cpu_device.h"
#include "error.h"
#include "support/test_support.h"

#include <map>

using namespace kvscope;

namespace {

enum class Slip {
    None,
    Epsilon,
    Scale,
    LastBlock,
    Window,
    AttentionScale,
    RopePairs,
    Activation,
    StaleGraph,
    Guard,
    Sinks,
    GateOrder,
    BlendCount,
    Taps,
    StepLimit,
    Renormalisation,
    UpLimit
};

class SlippingDevice final : public Device {
public:
    explicit SlippingDevice(Slip slip) : slip_(slip) {}

    const DeviceDescription& description() const override { return cpu_->description(); }
    std::uint64_t freeBytes() override { return cpu_->freeBytes(); }
    void prepare(const WorkLimits& limits) override { cpu_->prepare(limits); }
    Buffer allocate(std::uint64_t bytes) override { return cpu_->allocate(bytes); }
    void zero(void* destination, std::uint64_t bytes) override { cpu_->zero(destination, bytes); }
    void upload(void* destination, std::span<const std::byte> source) override { cpu_->upload(destination, source); }
    void download(std::span<std::byte> destination, const void* source) override {
        cpu_->download(destination, source);
    }
    void addProjection(const AddProjectionArguments& arguments) override { cpu_->addProjection(arguments); }
    void selectLast(const SelectLastArguments& arguments) override { cpu_->selectLast(arguments); }
    void sample(const SampleArguments& arguments) override { cpu_->sample(arguments); }
    double measureReadBandwidth() override { return 1; }

    void uploadRows(const Matrix& destination, std::int32_t firstRow, std::span<const std::byte> rows) override {
        std::vector<std::byte> bytes(rows.begin(), rows.end());
        if (slip_ == Slip::LastBlock && destination.type == WeightType::Q5_K) {
            bytes.back() ^= std::byte{1};  // one weight, by one step of its code
        }
        cpu_->uploadRows(destination, firstRow, bytes);
    }

    void repeat(std::uint64_t key, const std::function<void()>& operations) override {
        if (slip_ != Slip::StaleGraph || runs_[key]++ == 0) {
            operations();
        }
    }

    void embed(const EmbedArguments& given) override {
        EmbedArguments arguments = given;
        arguments.scale *= slip_ == Slip::Scale ? 1.0001F : 1;
        cpu_->embed(arguments);
        if (slip_ == Slip::Guard) {
            *arguments.step.faults = {};
        }
    }

    void project(const ProjectArguments& given) override {
        ProjectArguments arguments = given;
        arguments.norm.epsilon *= slip_ == Slip::Epsilon ? 1.02F : 1;
        cpu_->project(arguments);
    }

    void rotateAndStore(const RotateAndStoreArguments& given) override {
        RotateAndStoreArguments arguments = given;
        arguments.interleaved = arguments.interleaved || slip_ == Slip::RopePairs;
        cpu_->rotateAndStore(arguments);
    }

    void attend(const AttendArguments& given) override {
        AttendArguments arguments = given;
        arguments.cache.windowTokens += slip_ == Slip::Window && arguments.cache.windowTokens > 0 ? 1 : 0;
        arguments.scale *= slip_ == Slip::AttentionScale ? 1.01F : 1;
        arguments.sinks = slip_ == Slip::Sinks ? Columns{} : arguments.sinks;
        cpu_->attend(arguments);
    }

    void gate(const GateArguments& given) override {
        GateArguments arguments = given;
        arguments.activation = slip_ == Slip::Activation ? Activation::GeluTanh : arguments.activation;
        cpu_->gate(arguments);
    }

    void combine(const CombineArguments& given) override {
        CombineArguments arguments = given;
        arguments.gateUse = slip_ == Slip::GateOrder ? GateUse::BeforeNorm : arguments.gateUse;
        cpu_->combine(arguments);
    }

    void blend(const BlendArguments& given) override {
        BlendArguments arguments = given;
        arguments.earlierCount -= slip_ == Slip::BlendCount ? 1 : 0;
        cpu_->blend(arguments);
    }

    void convolve(const ConvolveArguments& given) override {
        ConvolveArguments arguments = given;
        arguments.taps -= slip_ == Slip::Taps ? 1 : 0;
        cpu_->convolve(arguments);
    }

    void recur(const RecurArguments& given) override {
        RecurArguments arguments = given;
        arguments.leastStep *= slip_ == Slip::StepLimit ? 1.01F : 1;
        cpu_->recur(arguments);
    }

    void route(const RouteArguments& given) override {
        RouteArguments arguments = given;
        arguments.routing.epsilon += slip_ == Slip::Renormalisation ? 1e-4F : 0;
        cpu_->route(arguments);
    }

    void runExperts(const ExpertsArguments& given) override {
        ExpertsArguments arguments = given;
        arguments.gating.upLimit *= slip_ == Slip::UpLimit ? 1.01F : 1;
        cpu_->runExperts(arguments);
    }

private:
    Slip slip_;
    std::unique_ptr<Device> cpu_ = makeCpuDevice(1);
    std::map<std::uint64_t, int> runs_;
};

std::string firstFailure(Slip slip) {
    SlippingDevice device(slip);
    const SelfTestReport report = testKernels(device, SelfTestExtent::Quick);
    return report.passed() ? "none" : report.firstFailedCheck()->name;
}

}  // namespace

class SelfTestTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void theQuickFormNamesTheCheckThatASmallMistakeFails() {
        QCOMPARE(firstFailure(Slip::None), "none");
        QCOMPARE(firstFailure(Slip::Epsilon), "all weight types, one token");
        QCOMPARE(firstFailure(Slip::LastBlock), "all weight types, one token");
        QCOMPARE(firstFailure(Slip::StaleGraph), "graph replay");
        QCOMPARE(firstFailure(Slip::Activation), "SiLU gate, decoding");
        QCOMPARE(firstFailure(Slip::RopePairs), "attention, decoding");
        QCOMPARE(firstFailure(Slip::AttentionScale), "attention, decoding");
        QCOMPARE(firstFailure(Slip::Window), "attention, prompt");
        QCOMPARE(firstFailure(Slip::Scale), "guard: token_out_of_range");
        QCOMPARE(firstFailure(Slip::Guard), "guard: token_out_of_range");
        QCOMPARE(firstFailure(Slip::Sinks), "attention, sinks, prompt");
        QCOMPARE(firstFailure(Slip::GateOrder), "rows, norm, then gate");
        QCOMPARE(firstFailure(Slip::BlendCount), "blend of states");
        QCOMPARE(firstFailure(Slip::Taps), "convolution, SiLU");
        QCOMPARE(firstFailure(Slip::StepLimit), "Mamba-2");
        QCOMPARE(firstFailure(Slip::Renormalisation), "routing, softmax");
        QCOMPARE(firstFailure(Slip::UpLimit), "quantised experts, clamped, decoding");
    }

    void theFullFormGoesOnAfterAFailureAndBlamesOnlyTheWrongType() {
        SlippingDevice device(Slip::LastBlock);
        const SelfTestReport report = testKernels(device, SelfTestExtent::Full);
        std::string failed;
        for (const SelfTestCheck& check : report.checks) {
            failed += check.passed() ? "" : check.name + "; ";
        }
        QCOMPARE(failed, "all weight types, one token; common quantised types, decoding; fused products, prompt; "
                         "Q5_K, decoding; Q5_K, prompt; all weight types, in a graph; all weight types, unsplit; "
                         "embedding, all weight types; ");
    }

    void itStopsAtTheNextCheck() {
        SlippingDevice device(Slip::None);
        std::stop_source source;
        int begun = 0;
        const auto stopAtTheSecond = [&](const Progress&) {
            if (++begun == 2) {
                source.request_stop();
            }
        };
        QVERIFY_THROWS_EXCEPTION(Cancelled,
                                 testKernels(device, SelfTestExtent::Quick, stopAtTheSecond, source.get_token()));
        QCOMPARE(begun, 2);
    }
};

QTEST_GUILESS_MAIN(SelfTestTest)
#include "selftest_test.moc"
