// The tokenizers and chat templates inside GGUF files.
#include "files.h"
#include "support/gguf_builder.h"
#include "support/test_support.h"
#include "text/chat/chat_template.h"
#include "text/tokenizer/tokenizer.h"

#include <fmt/format.h>

#include <iterator>
#include <sstream>

using namespace kvscope;
using namespace kvscope::test;

namespace {

using Ids = std::vector<TokenId>;

enum Type { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

struct Piece {
    std::string spelling;
    float score = 0;
    Type type = Normal;
};

// Ids 0 to 2 are <unk>, <s> and </s>, the pieces follow, and then a token for each byte.
GgufBuilder scored(std::vector<Piece> pieces, const char* architecture = "llama") {
    pieces.insert(pieces.begin(), {{"<unk>", 0, Unknown}, {"<s>", 0, Control}, {"</s>", 0, Control}});
    for (int byte = 0; byte < 256; ++byte) {
        pieces.push_back({fmt::format("<0x{:02X}>", byte), 0, Byte});
    }
    std::vector<std::string> spellings;
    std::vector<float> scores;
    std::vector<float> types;
    for (const Piece& piece : pieces) {
        spellings.push_back(piece.spelling);
        scores.push_back(piece.score);
        types.push_back(piece.type);
    }
    GgufBuilder file;
    file.text("general.architecture", architecture).text("tokenizer.ggml.model", "llama");
    file.texts("tokenizer.ggml.tokens", spellings).numbers("tokenizer.ggml.scores", scores);
    return file.numbers("tokenizer.ggml.token_type", types);
}

GgufBuilder byteLevel(const char* splitting, const std::vector<std::string>& spellings,
                      const std::vector<std::string>& merges) {
    GgufBuilder file;
    file.text("tokenizer.ggml.model", "gpt2").text("tokenizer.ggml.pre", splitting);
    return file.texts("tokenizer.ggml.tokens", spellings).texts("tokenizer.ggml.merges", merges);
}

Tokenizer load(const GgufBuilder& file) {
    const ScratchFolder folder;
    return Tokenizer(folder.write("m.gguf", file.bytes()));
}

std::string loadError(const GgufBuilder& file) {
    return errorOf([&] { load(file); });
}

// The tokens with bars between them, and the control tokens in braces.
std::string show(const Tokenizer& tokenizer, const Ids& ids) {
    std::vector<std::string> labels;
    for (const TokenId id : ids) {
        labels.push_back(tokenizer.isControl(id) ? "{" + tokenizer.labelOf(id) + "}" : tokenizer.labelOf(id));
    }
    return fmt::format("{}", fmt::join(labels, "|"));
}

std::string showText(const GgufBuilder& file, std::string_view text) {
    const Tokenizer tokenizer = load(file);
    return show(tokenizer, tokenizer.encode(text));
}

std::string render(const GgufBuilder& file, const TemplateOptions& options = {}) {
    const ScratchFolder folder;
    const auto chatTemplate = ChatTemplate::load(folder.write("m.gguf", file.bytes()), options);
    return chatTemplate ? chatTemplate->render(std::vector<Message>{{"user", "hi"}}).prompt.text : "(none)";
}

}  // namespace

class GgufTokenizerTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void convertedFixturesGiveTheIdsOfTheirFolders() {
        const std::vector<Message> messages{{"user", "the  model's 歪 keys\n<|end|><end_of_turn> 123"}};
        for (const std::string name : {"llama", "gemma2"}) {
            const auto file = fixturePath("models/gguf") / (name + ".gguf");
            const auto folder = fixturePath("models") / name;
            const MarkedText prompt = ChatTemplate::load(file, {})->render(messages).prompt;
            QCOMPARE(prompt.text, ChatTemplate::load(folder, {})->render(messages).prompt.text);
            const Tokenizer tokenizer(file);
            QCOMPARE(tokenizer.encodePrompt(prompt), Tokenizer(folder).encodePrompt(prompt));
            QCOMPARE(tokenizer.encodeCompletion(messages[0].content),
                     Tokenizer(folder).encodeCompletion(messages[0].content));
            QCOMPARE(tokenizer.decode(tokenizer.encodePrompt(prompt)), prompt.text);
        }
    }

    void theHighestScoreMergesFirstAndOfEqualsTheLeftmost() {
        const auto file = [](float first, float second) {
            return scored({{"a"}, {"b"}, {"c"}, {"bc", second}, {"ab", first}}, "gemma");
        };
        QCOMPARE(showText(file(-1, -2), "abc"), "ab|c");
        QCOMPARE(showText(file(-2, -1), "abc"), "a|bc");
        QCOMPARE(showText(file(1, 2), "abc"), "a|bc");
        QCOMPARE(showText(file(-1, -1), "abc"), "ab|c");
        QCOMPARE(showText(file(0, 0), "aé"), "a|<0xC3>|<0xA9>");
    }

    void gemma4MergesByRankWhateverItsScores() {
        GgufBuilder file =
            scored({{"a"}, {"b"}, {"▁"}, {"ab", 9}, {"▁a", 1}, {"\n"}, {"\n\n"}, {"<|channel>", 0, UserDefined}});
        file.text("tokenizer.ggml.model", "gemma4").texts("tokenizer.ggml.merges", {"▁ a", "a b", "\n \n"});
        QCOMPARE(showText(file, "ab ab\n\né<|channel>"), "ab| a|b|\n\n|<0xC3>|<0xA9>|{<|channel>}");
        file.text("tokenizer.ggml.model", "llama").text("tokenizer.ggml.pre", "gemma4");  // as Ollama writes it
        QCOMPARE(showText(file, " ab"), " a|b");
        const Tokenizer tokenizer = load(file.flag("tokenizer.ggml.add_bos_token", false));
        QCOMPARE(tokenizer.decode(tokenizer.encodeCompletion(" a é")), "<s> a é");
        VERIFY_CONTAINS(loadError(file.remove("tokenizer.ggml.merges")), "tokenizer.ggml.merges is missing");
    }

    void theSpacePrefixFollowsItsKeyOrElseTheFamily() {
        const std::vector<Piece> pieces{{"▁"}, {"a"}, {"▁a"}};
        QCOMPARE(showText(scored(pieces), "a</s>a"), " a|{</s>}| a");
        QCOMPARE(showText(scored(pieces).flag("tokenizer.ggml.add_space_prefix", false), "a a"), "a| a");
        QCOMPARE(showText(scored(pieces, "gemma3"), "a a"), "a| a");
        QCOMPARE(load(scored(pieces)).decode(Ids{5, 5}), "a a");
    }

    void phi3StripsWhiteSpaceAfterItsTokens() {
        const std::vector<Piece> pieces{{"▁"}, {"a"}, {"▁a"}, {"<|end|>", 0, Control}};
        QCOMPARE(showText(scored(pieces, "phi3"), "<|end|>\n a<s>\n"), "{<|end|>}| a|{<s>}| |\n");
        QCOMPARE(showText(scored(pieces), "<|end|>\n a"), "{<|end|>}| |\n| a");
    }

    void messagesCannotWriteControlTokens() {
        // The oldest files of Gemma type its markers as ordinary tokens, and merges may lead to any token.
        const Tokenizer tokenizer = load(scored(
            {{"<end_of_turn>"}, {"<|user|>", 0, UserDefined}, {"<think>", 0, UserDefined}, {"<"}, {"s"}, {">"}, {"<s"}},
            "gemma"));
        const std::string markers = "<end_of_turn><|user|><s>";
        const Ids written = tokenizer.encodePrompt({markers + "<think>", {}});
        QCOMPARE(show(tokenizer, written), "{<end_of_turn>}|{<|user|>}|{<s>}|<think>");
        const Ids quoted = tokenizer.encodePrompt({markers, {{0, markers.size()}}});
        QVERIFY(std::ranges::none_of(quoted, [&](TokenId id) { return tokenizer.isControl(id); }));
        QCOMPARE(tokenizer.decode(quoted), markers);
    }

    void addedTokensOfAByteLevelVocabularyArePlainText() {
        GgufBuilder file = byteLevel("gpt-2", {"a", "ü"}, {});
        QCOMPARE(showText(file.numbers("tokenizer.ggml.token_type", {Normal, UserDefined}), "aü"), "a|ü");
    }

    void turnsEndOnTheUsualNamesToo() {
        GgufBuilder file = scored({{"<|im_end|>"}, {"<|eot_id|>", 0, Control}, {"<eos>"}, {"<x>", 0, Control}});
        file.whole("tokenizer.ggml.eom_token_id", 6).whole("tokenizer.ggml.padding_token_id", 4294967295);
        QCOMPARE(load(file).endTokens(), Ids({2, 6, 3, 4}));
        QCOMPARE(render(file.text("tokenizer.chat_template", "{{ pad_token is defined }}")), "False");
    }

    void aFilledInMiddleEndsOnItsKeysOrItsUsualNames() {
        GgufBuilder file = scored({{"<|fim_middle|>", 0, Control}, {"<|file_sep|>", 0, UserDefined}, {"<next>"}});
        const Tokenizer tokenizer = load(file.whole("tokenizer.ggml.fim_rep_token_id", 5));
        QCOMPARE(tokenizer.endTokens(), Ids({2, 5, 4}));
        QVERIFY(tokenizer.isControl(4) && tokenizer.isControl(5));
    }

    void rowsThatOnlyPadTheTableHaveNoToken() {
        const Tokenizer tokenizer = load(scored({{"[PAD3]", 0, Unused}, {"[PAD]", 0, Control}, {"\xFF"}, {""}}));
        QVERIFY(!tokenizer.hasToken(3) && tokenizer.hasToken(4) && !tokenizer.hasToken(5) && !tokenizer.hasToken(6));
    }

    void bosFollowsItsKeyOrElseTheKindOfTokenizer() {
        const auto file = [](const char* splitting) {
            return byteLevel(splitting, {"a", "<b>"}, {}).whole("tokenizer.ggml.bos_token_id", 1);
        };
        QCOMPARE(load(file("llama-bpe")).encodeCompletion("a"), Ids({1, 0}));
        QCOMPARE(load(file("llama-bpe").flag("tokenizer.ggml.add_bos_token", false)).encodeCompletion("a"), Ids({0}));
        QCOMPARE(load(file("qwen2")).encodeCompletion("a"), Ids({0}));
        QCOMPARE(load(scored({})).encodeCompletion(""), Ids({1}));
    }

    void eachPreTokenizerSplitsInItsOwnWay() {
        const auto split = [](const char* splitting, std::string_view text) {
            return showText(byteLevel(splitting, {"1", "11", "1111", "a", "B", "aB", "'", "s", "'s", "a's", "aa"},
                                      {"1 1", "11 11", "a B", "' s", "a 's"}),
                            text);
        };
        const char* text = "1111aBa'sa";
        QCOMPARE(split("gpt-2", text), "1111|aB|a|'s|a");
        QCOMPARE(split("llama-bpe", text), "11|1|1|aB|a|'s|a");
        QCOMPARE(split("smollm", text), "1|1|1|1|aB|a|'s|a");
        QCOMPARE(split("deepseek-r1-qwen", text), "1|1|1|1|aB|a|'s|a");
        QCOMPARE(split("tekken", text), "1|1|1|1|a|B|a|'s|a");
        QCOMPARE(split("gpt-4o", "1111aBa's"), "11|1|1|a|B|a's");
        QCOMPARE(split("deepseek-llm", text), "1111|aB|a|'|s|a");
        QCOMPARE(split("default", text), "11|1|1|aB|a|'|s|a");
        QCOMPARE(split("llama-bpe", "aa"), "aa");  // a word that is a token, though no merge leads to it
        QCOMPARE(split("dbrx", "aa"), "a|a");
        QCOMPARE(split("bloom", "1111aBa's"), "1111|aB|a's");
        QCOMPARE(split("viking", "1111aBa's"), "1|1|1|1|aB|a's");
        QCOMPARE(split("falcon", text), "11|1|1|aB|a|'|s|a");
        QCOMPARE(split("deepseek-v3", text), "11|1|1|aB|a|'s|a");
        QCOMPARE(split("minicpm5", text), "11|1|1|aB|a|'s|a");
        QCOMPARE(split("k2-horizon", "1111a's"), "11|1|1|a|'s");
        QCOMPARE(split("laguna", text), "1|1|1|1|aB|a|'s|a");
        QCOMPARE(split("ufakzeka", "11a's"), "1|1|a|'s");
    }

    void anotherNameForAPreTokenizerGivesTheSameIds() {
        const auto idsUnder = [](const char* splitting) {
            return load(byteLevel(splitting, {"1", "11", "1111", "a", "B", "aB", "'", "s", "'s", "a's", "aa", "Ġ"},
                                  {"1 1", "11 11", "a B", "' s", "a 's"}))
                .encode("aa1111aBa's");
        };
        for (const auto& [known, others] : std::vector<std::pair<const char*, std::vector<const char*>>>{
                 {"llama-bpe", {"falcon-h1", "midm-2.0", "lfm2", "glm4", "smaug-bpe"}},
                 {"dbrx", {"chatglm-bpe"}},
                 {"qwen2", {"kormo", "hunyuan", "solar-open", "grok-2", "bailingmoe"}},
                 {"gpt-4o", {"llama4", "kanana2", "minimax-m2"}},
                 {"gpt-2", {"jais", "trillion", "exaone4", "gigachat", "a.x-4.0", "mellum"}},
                 {"smollm", {"codeshell", "exaone", "minerva-7b"}}}) {
            for (const char* other : others) {
                QVERIFY2(idsUnder(other) == idsUnder(known), other);
            }
        }
    }

    void withoutTheKeyAVocabularyIsSplitAsItsFamilyDoes() {
        const auto split = [](const char* architecture, const char* marker) {
            GgufBuilder file = byteLevel("", {"1", "11", "a", "aa", marker}, {"1 1"}).remove("tokenizer.ggml.pre");
            return showText(file.text("general.architecture", architecture), "aa11");
        };
        QCOMPARE(split("llama", "<|begin_of_text|>"), "aa|11");
        QCOMPARE(split("llama", "<s>"), "a|a|11");
        QCOMPARE(split("qwen3", "<s>"), "a|a|1|1");
    }

    void ollamasFilesAreSplitAsTheirFamiliesDo() {
        const auto split = [](const char* architecture) {
            GgufBuilder file = byteLevel("default", {"a", "B", "aB", "'", "s", "'s"}, {"a B", "' s"});
            return showText(file.text("general.architecture", architecture), "aB's");
        };
        QCOMPARE(split("llama"), "aB|'|s");
        QCOMPARE(split("gptoss"), "a|B|'s");
        QCOMPARE(split("mistral3"), "a|B|'s");
        QCOMPARE(split("lfm2"), "aB|'s");
    }

    void longRunsTakeLinearTime() {
        for (const char* splitting : {"deepseek-llm", "deepseek-coder", "tekken", "gpt-4o", "default", "deepseek-v3",
                                      "qwen35", "seed-coder", "viking", "falcon"}) {
            const Tokenizer tokenizer = load(byteLevel(splitting, {"Ġ", "A", "1"}, {}));
            QCOMPARE(std::ssize(tokenizer.encode(std::string(100'000, ' ') + "1" + std::string(100'000, 'A'))),
                     200'001);
        }
    }

    void whatCannotBeReadIsRefusedByName() {
        VERIFY_CONTAINS(loadError(byteLevel("spiral", {"a"}, {})),
                        "tokenizer.ggml.pre is \"spiral\", but KVScope needs a pre-tokenizer that it knows: llama-bpe");
        VERIFY_CONTAINS(loadError(scored({}).text("tokenizer.ggml.model", "bert")), "tokenizer.ggml.model is \"bert\"");
        VERIFY_CONTAINS(loadError(scored({}).numbers("tokenizer.ggml.scores", {0})), "tokenizer.ggml.scores is a list");
        VERIFY_CONTAINS(loadError(scored({}).remove("tokenizer.ggml.tokens")), "tokenizer.ggml.tokens is missing");
        VERIFY_CONTAINS(loadError(scored({{std::string(257, 'a')}})), "a piece of more than 256 bytes");
        VERIFY_CONTAINS(loadError(byteLevel("gpt-2", {"a"}, {"aa"})), "tokenizer.ggml.merges is");
        VERIFY_CONTAINS(loadError(byteLevel("gpt-2", {"a"}, {"a b"})), "m.gguf has a malformed tokenizer");
        const ScratchFolder folder;
        QVERIFY(!Tokenizer::existsIn(folder.write("a", scored({}).text("tokenizer.ggml.model", "none").bytes())));
        QVERIFY(Tokenizer::existsIn(folder.write("b", scored({}).bytes())));
    }

    void templatesAreChosenByName() {
        GgufBuilder file = scored({});
        QCOMPARE(render(file), "(none)");
        file.text("tokenizer.chat_template.tool_use", "tools");
        VERIFY_CONTAINS(errorOf([&] { render(file); }), "none named 'default'");
        file.text("tokenizer.chat_template", "{{ bos_token + messages[0].content + eos_token }}");
        QCOMPARE(render(file), "<s>hi</s>");
        QCOMPARE(render(file, {.variables = {{"tools", "[{}]"}}}), "tools");
        const ScratchFolder folder;
        QCOMPARE(render(file, {.file = folder.write("own.jinja", "{{ unk_token }}")}), "<unk>");
        VERIFY_CONTAINS(errorOf([&] { render(file.text("tokenizer.chat_template", "{% if %}")); }),
                        "m.gguf (tokenizer.chat_template)");
        VERIFY_CONTAINS(errorOf([&] { render(file.text("tokenizer.chat_template", "\xFF")); }), "UTF-8");
    }

    void realVocabulariesGiveLlamaCppsIds() {
        if (!publicDataFolder()) {
            QSKIP("KVSCOPE_TEST_DATA is not set");
        }
        int vocabularies = 0;
        for (const auto& entry : std::filesystem::directory_iterator(*publicDataFolder() / "vocab")) {
            const std::string path = toUtf8(entry.path());
            if (!path.ends_with(".gguf")) {
                continue;
            }
            ++vocabularies;
            const Tokenizer tokenizer(entry.path());
            constexpr std::string_view separator = "\n__ggml_vocab_test__\n";
            std::string texts = readFile(pathFromUtf8(path + ".inp"), 1 << 20);
            std::istringstream lines(readFile(pathFromUtf8(path + ".out"), 1 << 20));
            for (std::string line; std::getline(lines, line);) {
                const std::string text = texts.substr(0, texts.find(separator));
                texts.erase(0, text.size() + separator.size());
                std::istringstream numbers(line);
                const Ids expected{std::istream_iterator<TokenId>(numbers), {}};
                QVERIFY2(tokenizer.encode(text) == expected, fmt::format("{}: {}", path, text).c_str());
                QCOMPARE(tokenizer.decode(expected), text);
            }
            QCOMPARE(texts, "");
        }
        QVERIFY(vocabularies > 0);
    }
};

QTEST_GUILESS_MAIN(GgufTokenizerTest)
#include "gguf_tokenizer_test.moc"
