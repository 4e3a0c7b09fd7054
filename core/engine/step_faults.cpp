#include "engine/step_faults.h"

#include "engine/step_recording.h"

#include <map>
#include <utility>

namespace kvscope {
namespace {

using Audience = std::optional<RequestId>;  // unset for the user

Audience audienceOf(const Generation* generation) {
    return generation->request().origin == Origin::Server ? Audience(generation->request().id) : std::nullopt;
}

std::vector<Generation*> withAudience(Audience audience, std::vector<Generation*> generations) {
    std::erase_if(generations, [audience](const Generation* each) { return audienceOf(each) != audience; });
    return generations;
}

}  // namespace

void afterFault(Engine& engine, Generation& faulty, const std::vector<Generation*>& running) {
    std::vector<Generation*> live = withAudience(audienceOf(&faulty), running);
    // A replay reports its first fault, which must be this one.
    std::erase_if(live, [&](Generation* other) { return other != &faulty && other->answer().fault; });
    faulty.answer().capture = captureOf(engine, live, &faulty);
    const FaultKind kind = faulty.answer().fault->kind;
    if (kind == FaultKind::StalePage || kind == FaultKind::StaleState || kind == FaultKind::CacheNotFilled ||
        kind == FaultKind::PositionMismatch) {
        engine.sequences().forgetPrefixes();  // the bad page may be in the prefix cache
    }
}

void afterDeviceFailure(Engine& engine, const Fault& fault, const std::vector<Generation*>& running) {
    std::map<Audience, SharedCapture> captures;  // made before anything else can go wrong
    for (Generation* generation : running) {
        if (const Audience audience = audienceOf(generation); generation->answer().fault && !captures[audience]) {
            captures[audience] = captureOf(engine, withAudience(audience, running), generation);
        }
    }
    const bool hasRecovered = engine.recoverOnCpu(fault);
    for (Generation* generation : running) {
        Answer& answer = generation->answer();
        if (hasRecovered) {
            answer.recoveredFault = std::exchange(answer.fault, std::nullopt).value_or(fault);
            answer.recoveredCapture = captures[audienceOf(generation)];
        } else if (answer.fault) {
            answer.capture = captures[audienceOf(generation)];
        }
    }
}

}  // namespace kvscope
