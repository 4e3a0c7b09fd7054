// The remote Backend, against canned replies in each server's shape, and against our own server.
#include "chat/conversation_format.h"
#include "core/hub/fake_hub.h"
#include "protocol/json_lines.h"
#include "remote/remote_comparison.h"
#include "server/server.h"
#include "support/model_support.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <semaphore>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Reply = FakeHub::Reply;
using Messages = std::vector<Message>;

// Single quotes stand for double ones, which keeps the JSON in this file readable.
std::string jsonText(std::string text) {
    std::ranges::replace(text, '\'', '"');
    return text;
}

Json jsonOf(const std::string& text) {
    return Json::parse(jsonText(text));
}

Reply streamOf(std::initializer_list<std::string> chunks, const char* lineEnd = "\n") {
    Reply reply{.headers = {{"Content-Type", "text/event-stream; charset=utf-8"}}};
    for (const std::string& chunk : chunks) {
        reply.body += fmt::format("data: {0}{1}{1}", jsonText(chunk), lineEnd);
    }
    return reply;
}

const std::string helloChunk = "{'choices':[{'delta':{'content':'Hello'}}]}";
const std::string stopChunk = "{'choices':[{'delta':{},'finish_reason':'stop'}]}";

Generate question(AnswerOptions options = {}) {
    return {Messages{{"user", "the keys"}}, std::move(options)};
}

struct Outcome {
    template <typename Content>
    std::vector<Content> all() const {
        std::vector<Content> found;
        for (const Event& event : events) {
            if (const auto* content = std::get_if<Content>(&event.content)) {
                found.push_back(*content);
            }
        }
        return found;
    }

    Answer answer() const { return all<Answer>().at(0); }

    // The request's failure, or else its answer's.
    std::string problem() const {
        const std::optional<Failure> failure = all<RequestEnded>().at(0).failure;
        return failure ? failure->message : all<Answer>().empty() ? "" : answer().error.value_or("");
    }

    std::vector<Event> events;
};

class Client {
public:
    explicit Client(std::unique_ptr<Backend> given) : backend(std::move(given)) {
        backend->setListener([this](bool /*canWait*/) { arrived_.release(); });
    }

    explicit Client(const RemoteOptions& options) : Client(startRemoteBackend(options)) {}

    Outcome run(Command command, const std::function<void(Event&)>& onEvent = {}) {
        backend->submit(std::move(command));
        Outcome outcome;
        while (outcome.events.empty() || !std::holds_alternative<RequestEnded>(outcome.events.back().content)) {
            arrived_.acquire();
            for (Event& event : backend->takeEvents()) {
                outcome.events.push_back(event);
                onEvent ? onEvent(event) : void();
            }
        }
        return outcome;
    }

    RunRequest runner() {
        return [this](Command command, const std::function<void(Event&)>& onEvent) {
            if (const auto failure = run(std::move(command), onEvent).all<RequestEnded>().at(0).failure) {
                throw Error(failure->kind, "{}", failure->message);
            }
        };
    }

private:
    std::counting_semaphore<> arrived_{0};

public:
    std::unique_ptr<Backend> backend;  // last, so that its threads end first
};

// A server of one kind, with the model "m" and a context of 100 tokens.
struct Mock : FakeHub {
    explicit Mock(std::string kind) : FakeHub({}), owner(std::move(kind)) {
        answerWith(streamOf({helloChunk, stopChunk}));
    }

    void answerWith(const Reply& answer) {
        const Reply models{.body = jsonText("{'data':[{'id':'m','max_model_len':100,'owned_by':'" + owner + "'}]}")};
        setQuirk([=](const Request& request, Reply& reply) { reply = request.path == "/v1/models" ? models : answer; });
    }

    std::string owner;
};

struct Connected : Client {
    explicit Connected(const std::string& url, RemoteOptions options = {}) : Client((options.url = url, options)) {
        runner()(LoadModel{}, {});
    }
};

struct LocalModel : Client {
    explicit LocalModel(const std::filesystem::path& folder,
                        const EngineOptions& options = {.device = "cpu", .threads = 1})
        : Client(startLocalBackend()),
          summary(run(LoadModel{folder.string(), options}).all<ModelLoaded>().at(0).model) {}

    ModelSummary summary;
};

struct OwnServer {
    explicit OwnServer(const std::filesystem::path& folder,
                       const EngineOptions& options = {.device = "cpu", .threads = 1})
        : local(folder, options), server(local.backend->connect(), {.port = 0}, [](const RequestUpdate&) {}) {
        server.setModel(local.summary);
    }

    LocalModel local;
    Server server;
};

}  // namespace

class RemoteTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void initTestCase() { qunsetenv("KVSCOPE_REMOTE_KEY"); }

    void anAddressMayLackItsSchemeOrEndInARoute() {
        Mock mock("vllm");
        const std::string url = mock.url();
        for (const std::string& given :
             {url, url + "/", url + "/v1", url + "/v1/", url.substr(7), url + "/v1/chat/completions"}) {
            const ModelSummary model = Client({given}).run(LoadModel{}).all<ModelLoaded>().at(0).model;
            QCOMPARE(model.remoteAddress, url);
            QCOMPARE(model.name, "m");
            QCOMPARE(model.contextTokens, 100);
        }
        for (const char* bad :
             {"ftp://127.0.0.1", "http://127.0.0.1/?key=secret", "http://me:secret/x@127.0.0.1", "http://"}) {
            const std::string message = errorOf([bad] { startRemoteBackend({bad}); });
            VERIFY_CONTAINS(message, "--remote needs an http or https address");
            QVERIFY(message.find("secret") == std::string::npos);
        }
    }

    void severalModelsAreListedUnlessOneIsNamed() {
        FakeHub mock({});
        mock.setQuirk(
            [](const auto&, Reply& reply) { reply = {.body = jsonText("{'data':[{'id':'a'},{'id':'b:latest'}]}")}; });
        Client client({mock.url()});
        VERIFY_CONTAINS(client.run(LoadModel{}).problem(), "has 2 models. Name one of these: a, b:latest.");
        VERIFY_CONTAINS(client.run(LoadModel{"c"}).problem(), "a, b:latest.");
        VERIFY_CONTAINS(client.run(question()).problem(), "no connection");
        VERIFY_CONTAINS(client.run(LoadModel{"b", {.device = "cpu"}}).problem(), "--device is a setting of");
        QCOMPARE(client.run(LoadModel{"b"}).all<ModelLoaded>().at(0).model.name, "b:latest");
        VERIFY_CONTAINS(client.run(RunLab{"cache-overflow"}).problem(), "A remote engine cannot do this");
    }

    void theKeyGoesOnlyToItsServerAndIntoNoMessage() {
        Mock mock("vllm");
        FakeHub elsewhere({});
        qputenv("HF_TOKEN", "hf_secret");
        qputenv("http_proxy", elsewhere.url().c_str());
        const Connected keyless(mock.url());
        QVERIFY(!mock.takeRequests().at(0).headers.contains("authorization"));

        Connected withPassword(mock.url().insert(7, "me:sk-secret@"));
        QCOMPARE(mock.takeRequests().at(0).headers["authorization"], "Basic bWU6c2stc2VjcmV0");
        qputenv("KVSCOPE_REMOTE_KEY", "sk-secret");
        Connected withKey(mock.url());
        qunsetenv("KVSCOPE_REMOTE_KEY");
        QCOMPARE(mock.takeRequests().at(0).headers["authorization"], "Bearer sk-secret");

        for (const int status : {307, 401, 500}) {
            mock.answerWith({status, {{"Location", elsewhere.url()}}, jsonText("{'error':'sk-secret is odd'}")});
            for (Connected* client : {&withPassword, &withKey}) {
                const std::string message = client->run(question()).problem();
                VERIFY_CONTAINS(message, fmt::format("HTTP {}", status));
                QVERIFY2(message.find("secret") == std::string::npos, message.c_str());
            }
        }
        qunsetenv("http_proxy");
        QVERIFY(elsewhere.takeRequests().empty());
        VERIFY_CONTAINS(errorOf([&] { startRemoteBackend({mock.url(), "a\r\nX: b"}); }), "not printable");
    }

    void optionsAreSentInEachServersOwnKeys() {
        const std::string common = "{'model':'m','temperature':0.7,'top_p':0.9,'min_p':0.1,'seed':5,'max_tokens':9,"
                                   "'stop':['x'],'ignore_eos':true,'presence_penalty':1,'logit_bias':{'7':-2},"
                                   "'chat_template_kwargs':{'enable_thinking':false},'top_logprobs':10}";
        const std::string schemaKeys =
            "'response_format':{'type':'json_schema','json_schema':{'name':'answer','schema':{'type':'integer'}}}";
        const Constraint regex{Constraint::Kind::Regex, "a+"};
        const Constraint schema{Constraint::Kind::JsonSchema, jsonText("{'name':'n','schema':{'type':'integer'}}")};
        for (const auto& [owner, constraint, own] : std::vector<std::tuple<std::string, Constraint, std::string>>{
                 {"vllm", regex, "{'top_k':-1,'repetition_penalty':1.5,'structured_outputs':{'regex':'a+'}}"},
                 {"sglang", regex, "{'top_k':-1,'repetition_penalty':1.5,'regex':'a+'}"},
                 {"llamacpp", schema, "{'top_k':0,'repeat_penalty':1.5,'repeat_last_n':100," + schemaKeys + "}"}}) {
            Mock mock(owner);
            Generate command = question({.sampling = {0.7F, 0, 0.9F, 0.1F, 1.5F, 5},
                                         .maxTokens = 9,
                                         .stopStrings = {"x"},
                                         .ignoreEos = true,
                                         .constraint = constraint,
                                         .adjustments = {.presencePenalty = 1, .bias = {{7, -2}}}});
            command.prompt.variables["enable_thinking"] = "False";
            QCOMPARE(Connected(mock.url()).run(command).problem(), "");
            const Json sent = Json::parse(mock.takeRequests().back().body);
            Json expected = jsonOf(common);
            expected.update(jsonOf(own));
            for (const auto& item : expected.items()) {
                QVERIFY2(member(sent, item.key().c_str()) == item.value(), (owner + ": " + item.key()).c_str());
            }
        }
    }

    void anOptionThatCannotBeSentIsRefusedByName() {
        const AnswerOptions regex{.constraint = Constraint{Constraint::Kind::Regex, "a+"}};
        for (const auto& [owner, command, name] : std::vector<std::tuple<std::string, Generate, std::string>>{
                 {"llamacpp", question(regex), "--regex"},
                 {"llamacpp", question({.sampling = {.seed = 1ULL << 32}}), "--seed"},
                 {"other", question({.sampling = {.topK = 4}}), "--top-k"},
                 {"other", question({.ignoreEos = true}), "--ignore-eos"},
                 {"other", {Messages{{"user", "a"}, {"assistant", "b"}}}, "to be continued"},
                 {"sglang", {std::string("a")}, "--max-tokens"},
                 {"vllm", question({.opening = {"a"}}), "cannot continue"},
                 {"vllm", question({.onFull = OnFull::Shift}), "--on-full"},
                 {"vllm", {.prompt = std::string("a"), .allowedTokens = 0}, "cannot pause"}}) {
            Mock mock(owner);
            VERIFY_CONTAINS(Connected(mock.url()).run(command).problem(), name);
            QCOMPARE(mock.takeRequests().size(), 1U);
        }
    }

    void eachServersLogprobsBecomeStepRecords() {
        const std::string usage = "{'choices':[],'usage':{'prompt_tokens':8,'completion_tokens':2,'prompt_tokens_"
                                  "details':{'cached_tokens':6}}}";
        const std::vector<std::tuple<std::string, Reply, std::string>> cases{
            {"vllm",
             streamOf(
                 {"{'choices':[{'delta':{'content':'ab'},'token_ids':[4,5],'logprobs':{'content':[{'token':'a',"
                  "'bytes':[97],'logprob':-1,'top_logprobs':[{'token':'a','logprob':-1},{'token':'z','logprob':-0.5}]},"
                  "{'token':'b','logprob':-2}]},'finish_reason':'length'}]}",
                  usage, "[DONE]"}),
             "[4,5]"},
            {"sglang",
             streamOf({"{'choices':[{'text':'ab','logprobs':{'tokens':['a','b'],'token_logprobs':[-1,-2],"
                       "'top_logprobs':[{'a':-1,'z':-0.5},null]},'finish_reason':'length','matched_stop':null}]}",
                       usage, "[DONE]"},
                      "\r\n"),
             "[null,null]"},
            {"llamacpp",
             streamOf(
                 {"{'choices':[{'text':'a','logprobs':{'content':[{'id':4,'token':'a','logprob':-1,'top_logprobs':["
                  "{'id':9,'token':'z','logprob':-0.5},{'id':4,'token':'a','logprob':-1}]}]}}]}",
                  "{'choices':[{'text':'b','logprobs':{'content':[{'id':5,'token':'b','logprob':-2}]}}]}",
                  "{'choices':[{'text':'','finish_reason':'length'}],'timings':{'cache_n':6,'prompt_n':2,'predicted_n':"
                  "2}}"}),
             "[4,5]"}};
        for (const auto& [owner, reply, ids] : cases) {
            Mock mock(owner);
            mock.answerWith(reply);
            const Outcome outcome = Connected(mock.url()).run(question({.maxTokens = 2}));
            const Json line = Json::parse(answerLine(outcome.answer()));
            QCOMPARE(Json({line["text"], line["prompt_tokens"], line["cached_tokens"], line["finish"]}).dump(),
                     jsonText("['ab',8,6,'length']"));
            QCOMPARE(line["tokens"].dump(), ids);
            const auto records = outcome.all<SharedStepRecord>();
            QCOMPARE(records.size(), 2U);
            const GeneratedToken& first = *records[0]->generated;
            QCOMPARE(first.text, "a");
            QCOMPARE(first.chosen.probability, std::exp(-1.0F));
            QCOMPARE(first.top.at(0).label + first.top.at(1).label, "za");
            const Json trace = Json::parse(traceLine(*records[0]));
            QVERIFY(trace["entropy"].is_null() && trace["top"][0]["logit"].is_null() && trace["layers"].empty());
        }
    }

    void reasoningAndToolCallsKeepTheirParts() {
        for (const std::string key : {"reasoning", "reasoning_content"}) {
            Mock mock("vllm");
            mock.answerWith(streamOf({"{'choices':[{'delta':{'" + key + "':'Hm.'}}]}", helloChunk,
                                      "{'choices':[{'delta':{'tool_calls':[{'index':0,'id':'c1','function':{'name':'f',"
                                      "'arguments':'{'}}]}}]}",
                                      "{'choices':[{'delta':{'tool_calls':[{'index':1,'function':{'name':'g'}},"
                                      "{'index':0,'function':{'arguments':' }'}}]},'finish_reason':'tool_calls'}]}"}));
            Generate command = question();
            command.givesDeltas = true;
            Connected client(mock.url());
            const Outcome outcome = client.run(command);
            const Answer answer = outcome.answer();
            QCOMPARE(
                answer.text,
                jsonText("<think>Hm.</think>Hello\n{'name': 'f', 'arguments': { }}\n{'name': 'g', 'arguments': {}}"));
            QCOMPARE(answer.thought->reasoningIn(answer.text), "Hm.");
            QCOMPARE(answer.toolCalls.size(), 2U);
            QCOMPARE(answer.toolCalls[0], (ToolCall{"c1", "f", "{ }", 24, 55, true}));
            std::string pieces;
            for (const AnswerDelta& delta : outcome.all<AnswerDelta>()) {
                for (const AnswerPiece& piece : delta.pieces) {
                    pieces += fmt::format("{}:{} ", static_cast<int>(piece.kind), piece.text);
                }
            }
            QCOMPARE(pieces, "0:Hm. 1:Hello 2:f 3:{ } 2:g 3:{} ");

            client.run(Generate{Messages{{"assistant", answer.text.substr(0, 23), "", answer.thought}, {"user", "b"}}});
            QCOMPARE(Json::parse(mock.takeRequests().back().body)["messages"][0].dump(),
                     jsonOf("{'role':'assistant','content':'Hello','reasoning_content':'Hm.'}").dump());
        }
    }

    void aServerThatRefusesLogprobsStillAnswers() {
        Mock mock("llamacpp");
        Connected client(mock.url());
        mock.setQuirk([](const FakeHub::Request& request, Reply& reply) {
            reply = Json::parse(request.body).contains("logprobs")
                        ? Reply{400, {}, jsonText("{'error':{'message':'logprobs is not supported'}}")}
                        : streamOf({helloChunk, stopChunk});
        });
        const Outcome outcome = client.run(question());
        QCOMPARE(outcome.answer().text, "Hello");
        VERIFY_CONTAINS(outcome.all<Notice>().at(0).text, "no logprobs");
        VERIFY_CONTAINS(client.run(question({.logprobs = 2})).problem(), "logprobs is not supported");
    }

    void aPlainServerNeedsNoListOfModelsAndNoStreamOptions() {
        FakeHub mock({});
        mock.setQuirk([](const FakeHub::Request& request, Reply& reply) {
            const auto has = [&request](const char* key) { return Json::parse(request.body).contains(key); };
            reply = request.path != "/v1/chat/completions" ? Reply{404}
                    : has("stream_options")                ? Reply{422, {}, "stream_options is unknown"}
                    : has("top_logprobs")                  ? Reply{500, {}, "no logprobs here"}
                                                           : streamOf({helloChunk, stopChunk});
        });
        Client client({mock.url()});
        for (const std::string name : {"", "named"}) {
            QCOMPARE(client.run(LoadModel{name}).problem(), "");
            QCOMPARE(client.run(question()).answer().text, "Hello");
            QCOMPARE(Json::parse(mock.takeRequests().back().body).value("model", "none"), name.empty() ? "none" : name);
        }
    }

    void aLooselyWrittenReplyIsStillAnAnswer() {
        Reply unterminated = streamOf({helloChunk, stopChunk});
        unterminated.body.resize(unterminated.body.size() - 2);
        Mock mock("other");
        Connected client(mock.url());
        for (const Reply& reply :
             {streamOf({helloChunk, "[DONE]"}), streamOf({"{}", helloChunk, stopChunk}), unterminated,
              Reply{.body = streamOf({helloChunk, stopChunk}).body},
              Reply{.body = jsonText("{'choices':[{'message':{'content':'Hello'}}]}")},
              streamOf({"{'choices':[{'delta':{'content':[{'type':'text','text':'Hello'}]}}]}", stopChunk})}) {
            mock.answerWith(reply);
            const Outcome outcome = client.run(question());
            QCOMPARE(outcome.problem(), "");
            QCOMPARE(outcome.answer().text, "Hello");
            QCOMPARE(outcome.answer().finish, Finish::Eos);
        }
        mock.answerWith(streamOf({helloChunk, "[DONE]"}));
        QCOMPARE(client.run(question({.maxTokens = 1})).answer().finish, Finish::Length);
    }

    void callsThatShareAnIndexStayApartAndACutOneIsMarked() {
        Mock mock("other");
        Connected client(mock.url());
        for (const std::string index : {"'index':0,", ""}) {
            const auto piece = [&index](const std::string& fields) {
                return std::string("{'choices':[{'delta':{'tool_calls':[{").append(index).append(fields) + "}]}}]}";
            };
            mock.answerWith(streamOf({piece("'id':'a','function':{'name':'f','arguments':'{'}"),
                                      piece("'function':{'arguments':'}'}"),
                                      piece("'id':'b','function':{'name':'f','arguments':'{'}"),
                                      "{'choices':[{'finish_reason':'length'}]}"}));
            const Answer answer = client.run(question()).answer();
            QCOMPARE(answer.toolCalls.size(), 2U);
            QCOMPARE(answer.toolCalls[0].id + answer.toolCalls[0].arguments, "a{}");
            QVERIFY(answer.toolCalls[0].isComplete && !answer.toolCalls[1].isComplete && answer.incomplete);
        }
    }

    void aFailureGivesOneMessageAndKeepsTheTextSoFar() {
        const auto withBody = [](Reply reply, const std::string& more) {
            reply.body += more;
            return reply;
        };
        Reply cut = streamOf({helloChunk});
        cut.headers["Content-Length"] = "9999";
        const std::vector<std::tuple<Reply, std::string, std::string>> cases{
            {cut, "was cut", "Hello"},
            {streamOf({helloChunk}), "before the answer was finished", "Hello"},
            {withBody(streamOf({helloChunk}), "data: {"), "before the answer was finished", "Hello"},
            {streamOf({helloChunk, "{'error':{'message':'out of\\nmemory'}}"}), "out of memory", "Hello"},
            {streamOf({helloChunk, "{'choices':[{'finish_reason':'abort'}]}"}), "broke the answer off", "Hello"},
            {streamOf({helloChunk, "\xFF garbage"}), "is not JSON", "Hello"},
            {withBody(streamOf({helloChunk}), std::string(17 << 20, 'x')), "more than 16 MiB", "Hello"},
            {streamOf({std::string(5000, '[')}), "is not JSON", ""},
            {{.body = "<html>Welcome</html>"}, "OpenAI-compatible", ""},
            {{.body = "{}"}, "is no completion", ""},
            {{503, {}, jsonText("{'message':'Loading model'}")}, "Loading model", ""}};
        Mock mock("vllm");
        Connected client(mock.url());
        for (const auto& [reply, message, text] : cases) {
            mock.answerWith(reply);
            const Outcome outcome = client.run(question());
            VERIFY_CONTAINS(outcome.problem(), message);
            QCOMPARE(outcome.all<Answer>().empty() ? "" : outcome.answer().text, text);
            mock.answerWith(streamOf({helloChunk, stopChunk}));
            QCOMPARE(client.run(question()).answer().finish, Finish::Eos);
        }
    }

    void aSilentOrAbsentServerFailsAndAStalledOneCanBeCancelled() {
        auto mock = std::make_unique<Mock>("vllm");
        Connected patient(mock->url());
        Reply stalled = streamOf({helloChunk});
        stalled.stall = true;
        mock->answerWith(stalled);
        const Outcome cancelled = patient.run(question(), [&patient](Event& event) {
            if (std::holds_alternative<SharedStepRecord>(event.content)) {
                patient.backend->control(event.request, Control::Cancel);
            }
        });
        QCOMPARE(cancelled.answer().finish, Finish::Cancelled);
        QCOMPARE(cancelled.answer().text, "Hello");

        mock->setQuirk([](const auto&, Reply& reply) { reply = {.stall = true, .silent = true}; });
        const std::string silence = Client({mock->url(), "", 0.1}).run(LoadModel{}).problem();
        VERIFY_CONTAINS(silence, " 0.1 s");
        mock.reset();
        VERIFY_CONTAINS(patient.run(question()).problem(), "cannot be reached");
    }

    void metricsLoseTheirBucketsAndTheModelsName() {
        Mock mock("vllm");
        mock.answerWith({.body = jsonText("# HELP a b\nvllm:usage{engine='0',model_name='a b'} 0.25\n"
                                          "t_bucket{le='1'} 3\nok{reason='stop'} 2e3 17\nodd NaN\n")});
        Client client({mock.url()});
        QVERIFY(client.run(ReadMetrics{}).all<EngineMetrics>().at(0).values ==
                (std::map<std::string, double>{{"vllm:usage", 0.25}, {jsonText("ok{reason='stop'}"), 2000}}));
        mock.answerWith({501});
        VERIFY_CONTAINS(client.run(ReadMetrics{}).problem(), "has no /metrics");
    }

    void aConversationWithUntoldValuesReopens() {
        Mock mock("other");
        mock.answerWith(streamOf({helloChunk, stopChunk, "{'choices':[],'usage':{'prompt_tokens':8}}"}));
        const Outcome outcome = Connected(mock.url()).run(question());
        Conversation chat;
        chat.append({.text = "the keys"});
        chat.append({.role = Turn::Role::Assistant});
        chat.addSteps(outcome.all<SharedStepRecord>());
        chat.finish(outcome.answer());
        ConversationEncoder encoder;
        encoder.update({.tree = chat.tree(), .turns = chat.turns()});
        QCOMPARE(Json::parse(encoder.encode({}))["version"].get<int>(), 2);
        const Turn saved = readConversation(encoder.encode({}), "file", ReadDepth::Tokens).content.turns.at(1);
        const StepRecord& record = *saved.tokens.at(0).record;
        QCOMPARE(saved.text, "Hello");
        QCOMPARE(record.position, 7);
        QCOMPARE(record.cachedTokens, noValue);
        QCOMPARE(record.generated->chosen.id, noValue);
        QVERIFY(std::isnan(record.generated->chosen.probability) && std::isnan(record.generated->entropy));
    }

    void ourOwnServerGivesTheAnswersOfItsEngine() {
        OwnServer own(modelPath("llama"));
        Connected remote(own.server.address());
        Generate command = question({.sampling = {.temperature = 1, .topK = 20, .seed = 3},
                                     .maxTokens = 12,
                                     .constraint = Constraint{Constraint::Kind::Regex, "[a-z ]{400}"}});
        command.count = 2;
        const auto bySequence = [&command](Client& client) {
            std::vector<Answer> answers = client.run(command).all<Answer>();
            std::ranges::sort(answers, {}, &Answer::sequence);
            return answers;
        };
        const std::vector<Answer> expected = bySequence(own.local);
        const std::vector<Answer> answers = bySequence(remote);
        for (const int index : {0, 1}) {
            QCOMPARE(answers.at(index).text, expected.at(index).text);
            QCOMPARE(answers[index].tokens, expected[index].tokens);
            QCOMPARE(answers[index].promptTokens, expected[index].promptTokens);
            QVERIFY(answers[index].incomplete);
        }
        QVERIFY(answers[0].text != answers[1].text);
        QVERIFY(remote.run(ReadMetrics{}).all<EngineMetrics>().at(0).values.contains("vllm:kv_cache_usage_perc"));
    }

    void compareNamesTheCauseOfADifference() {
        LocalModel local(modelPath("llama"));
        const auto compareWith = [&local](const ModelCopy& model, const Prompt& prompt,
                                          const EngineOptions& options = {.device = "cpu", .threads = 1}) {
            const OwnServer own(model.path(), options);
            return compareWithRemote(local.runner(), Connected(own.server.address()).runner(), {prompt, 8, 0.01});
        };
        const Prompt chat = question().prompt;
        const ModelCopy same("llama");
        const RemoteComparison agreement = compareWith(same, chat);
        QVERIFY2(!agreement.firstDivergence, agreement.summary.c_str());
        QCOMPARE(agreement.promptCheck, RemoteComparison::PromptCheck::Tokens);
        QVERIFY(!agreement.errors.empty() && *std::ranges::max_element(agreement.errors) < 1e-4);

        const RemoteComparison withoutIds = compareWith(same, std::string("the keys"));  // a completion tells none
        QVERIFY2(!withoutIds.firstDivergence && !withoutIds.errors.empty(), withoutIds.summary.c_str());

        const std::filesystem::path file = same.write("other.jinja", "{{ bos_token }}Q: {{ messages[0].content }} A:");
        const RemoteComparison other = compareWith(same, chat, {.device = "cpu", .chatTemplate = {file}});
        QCOMPARE(other.cause, "different_template");
        VERIFY_CONTAINS(other.summary, "After that prompt, the logprobs");

        const ModelCopy rope("llama");
        rope.patch("config.json", jsonText("{'rope_theta':7}"));
        QCOMPARE(compareWith(rope, chat).cause, "wrong_rope");

        const ModelCopy norms("llama");  // like other weights, this changes what follows a single token
        norms.patch("config.json", jsonText("{'rms_norm_eps':0.5}"));
        QCOMPARE(compareWith(norms, chat).cause, "different_weights");
    }

    void compareFindsADoubleBos() {
        LocalModel local(modelPath("llama"));
        std::vector<TokenId> ids = local.run(SpellPrompt{question().prompt}).all<SpelledPrompt>().at(0).ids;
        ids.insert(ids.begin(), ids.front());
        for (const char* owner : {"vllm", "other"}) {
            Mock mock(owner);
            Connected remote(mock.url());
            mock.setQuirk([&ids](const FakeHub::Request& request, Reply& reply) {
                reply =
                    request.path == "/tokenize"
                        ? Reply{.body = Json{{"tokens", ids}}.dump()}
                        : streamOf(
                              {"{'choices':[{'delta':{'content':'a'},'finish_reason':'length','logprobs':{'content':"
                               "[{'token':'a','logprob':-1}]}}],'usage':{'prompt_tokens':" +
                               std::to_string(ids.size()) + "}}"});
            });
            const Json line = Json::parse(
                remoteComparisonLine(compareWithRemote(local.runner(), remote.runner(), {question().prompt})));
            QCOMPARE(Json({line["cause"], line["at"]}).dump(), jsonText("['double_bos','prompt']"));
        }
    }
};

QTEST_GUILESS_MAIN(RemoteTest)
#include "remote_test.moc"
