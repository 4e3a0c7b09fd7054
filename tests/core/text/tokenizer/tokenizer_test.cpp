// The tokenizers and the text stream. tests/fixtures/tokenizers/make_fixtures.py records the reference results.
#include "files.h"
#include "support/json.h"
#include "support/test_support.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/text_stream.h"
#include "text/tokenizer/tokenizer.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sentencepiece_processor.h>

#include <iomanip>
#include <numeric>
#include <random>
#include <sstream>

namespace kvscope {
namespace {

using Ids = std::vector<TokenId>;

std::filesystem::path fixture(std::string_view name) {
    return test::fixturePath("tokenizers") / name;
}

std::string contentsOf(const std::filesystem::path& path) {
    return readFile(path, maxJsonFileBytes);
}

void copyFixture(std::string_view name, const test::ScratchFolder& folder) {
    std::filesystem::copy(fixture(name), folder.path());
}

// A fixture with JSON merge patches applied to its tokenizer.json and its tokenizer_config.json.
Tokenizer patched(std::string_view name, std::string_view filePatch, std::string_view configPatch = "{}") {
    const test::ScratchFolder folder;
    copyFixture(name, folder);
    for (const auto& [file, patch] : {std::pair{"tokenizer.json", filePatch}, {"tokenizer_config.json", configPatch}}) {
        if (patch != "{}") {
            Json json = readOptionalJsonObject(folder.path() / file);
            json.merge_patch(parseJson(patch, "patch"));
            folder.write(file, json.dump());
        }
    }
    return Tokenizer(folder.path());
}

// The error from loading a folder with this one file.
std::string loadError(std::string_view file, std::string_view bytes) {
    const test::ScratchFolder folder;
    folder.write(file, bytes);
    return test::errorOf([&] { Tokenizer{folder.path()}; });
}

template <typename Values>
std::uint32_t digest(const Values& values) {
    std::uint32_t state = 0x811C9DC5;
    for (const auto value : values) {
        state = (state ^ static_cast<std::make_unsigned_t<decltype(value)>>(value)) * 0x01000193;
    }
    return state;
}

// One row for each case in a file of reference results.
void addReferenceRows(std::string_view file) {
    QTest::addColumn<QByteArray>("caseJson");
    const Json cases = readJsonFile(fixture(file));
    for (const auto& [name, entry] : cases.items()) {
        QTest::newRow(name.c_str()) << QByteArray::fromStdString(entry.dump());
    }
}

// `results` has, for each text, the digest of its ids and that of their decoding; either may be missing.
void compareWithReference(const Tokenizer& tokenizer, const Json& results) {
    const auto texts = readJsonFile(fixture("texts.json")).get<std::vector<std::string>>();
    QCOMPARE(results.size(), texts.size());
    for (std::size_t index = 0; index < texts.size(); ++index) {
        const Ids ids = tokenizer.encode(texts[index]);
        const std::string decoded = tokenizer.decode(ids);
        std::vector digests{digest(ids), digest(decoded)};
        digests.resize(results[index].size());
        QVERIFY2(digests == results[index].get<std::vector<std::uint32_t>>(),
                 fmt::format("text {} gave [{}], which decodes to {}", index, fmt::join(ids, ", "), decoded).c_str());
    }
}

// A tokenizer.json from a vocabulary and a list of merges. The tables stay text: as a JSON tree they are slow.
std::string assemble(const std::filesystem::path& folder, const Json& recipe) {
    Json file = recipe["rest"];
    const Json added = readJsonFile(folder / "tokenizer_config.json")["added_tokens_decoder"];
    for (const Json& token : added) {
        file["added_tokens"].push_back(token);
    }
    file["model"].update({{"vocab", "@vocab"}, {"merges", "@merges"}});
    std::ostringstream merges;
    std::istringstream lines(contentsOf(folder / recipe["merges"].get<std::string>()));
    for (std::string line; std::getline(lines, line);) {
        merges << (merges.tellp() == 0 ? '[' : ',') << std::quoted(line);
    }
    std::string text = file.dump();
    const auto fillIn = [&](std::string_view mark, const std::string& table) {
        text.replace(text.find(mark), mark.size(), table);
    };
    fillIn(R"("@vocab")", contentsOf(folder / recipe["vocab"].get<std::string>()));
    fillIn(R"("@merges")", merges.str() + "]");
    return text;
}

// The tables of the llama3 fixture, as vocab.json and merges.txt.
void writeTables(const test::ScratchFolder& folder, std::string_view lineEnd = "\n") {
    const Json model = readJsonFile(fixture("llama3/tokenizer.json"))["model"];
    std::string merges = fmt::format("#version: 0.2{}", lineEnd);
    for (const Json& pair : model["merges"]) {
        merges += fmt::format("{} {}{}", pair[0].get<std::string>(), pair[1].get<std::string>(), lineEnd);
    }
    folder.write("vocab.json", model["vocab"].dump());
    folder.write("merges.txt", merges);
}

// The parts alternate between the template's text and a message's.
MarkedText prompt(std::initializer_list<std::string_view> parts) {
    MarkedText marked;
    bool isMessage = false;
    for (const std::string_view part : parts) {
        if (isMessage) {
            marked.messageRanges.push_back({marked.text.size(), marked.text.size() + part.size()});
        }
        marked.text += part;
        isMessage = !isMessage;
    }
    return marked;
}

// The tokens' text, with the control tokens in braces.
std::string show(const Tokenizer& tokenizer, const Ids& ids) {
    std::string text;
    for (const TokenId id : ids) {
        text += tokenizer.isControl(id) ? fmt::format("{{{}}}", tokenizer.bytesOf(id)) : tokenizer.bytesOf(id);
    }
    return text;
}

std::string showPrompt(const Tokenizer& tokenizer, std::initializer_list<std::string_view> parts) {
    return show(tokenizer, tokenizer.encodePrompt(prompt(parts)));
}

std::string showText(const Tokenizer& tokenizer, std::string_view text) {
    return show(tokenizer, tokenizer.encode(text));
}

std::string showCompletion(const Tokenizer& tokenizer, std::string_view text) {
    return show(tokenizer, tokenizer.encodeCompletion(text));
}

}  // namespace

class TokenizerTest : public QObject {
    Q_OBJECT

private Q_SLOTS:
    void fixturesMatchTheReferenceLibraries_data() { addReferenceRows("expected.json"); }

    void fixturesMatchTheReferenceLibraries() {
        QFETCH(QByteArray, caseJson);
        const Json entry = parseJson(caseJson.toStdString(), "case");
        const std::string patch = entry.value("patch", Json::object()).dump();
        compareWithReference(patched(entry["folder"].get<std::string>(), patch), entry["results"]);
    }

    void realTokenizersMatchTheReferenceLibraries_data() { addReferenceRows("expected_public.json"); }

    void realTokenizersMatchTheReferenceLibraries() {
        if (!test::publicDataFolder()) {
            QSKIP("KVSCOPE_TEST_DATA is not set");
        }
        QFETCH(QByteArray, caseJson);
        const Json entry = parseJson(caseJson.toStdString(), "case");
        const auto path = *test::publicDataFolder() / "tokenizers" / QTest::currentDataTag();
        const test::ScratchFolder folder;
        if (entry.contains("recipe")) {
            folder.write("tokenizer.json", assemble(path.parent_path(), entry["recipe"]));
        } else {
            folder.write(toUtf8(path.filename()), contentsOf(path));
        }
        const Tokenizer tokenizer(folder.path());
        compareWithReference(tokenizer, entry["results"]);
        if (path.filename() == "vocab.json") {
            compareWithReference(Tokenizer(path.parent_path()), entry["results"]);
        }
        if (path.parent_path().filename() == "llama3") {
            QCOMPARE(tokenizer.encode("歪"), (Ids{15722, 103}));
            QCOMPARE(tokenizer.labelOf(15722), "<0xE6><0xAD>");
        }
    }

    void foldersWithoutAWholeTokenizerJsonMatchTransformers_data() { addReferenceRows("expected_folders.json"); }

    void foldersWithoutAWholeTokenizerJsonMatchTransformers() {
        QFETCH(QByteArray, caseJson);
        const Json entry = parseJson(caseJson.toStdString(), "case");
        const test::ScratchFolder folder;
        if (entry["tables"].get<bool>()) {
            writeTables(folder);
        } else {
            folder.write("tokenizer.json", contentsOf(fixture("llama3/tokenizer.json")));
        }
        for (const auto& [name, content] : entry["files"].items()) {
            folder.write(name, content.dump());
        }
        compareWithReference(Tokenizer(folder.path()), entry["results"]);
    }

    void aTokenThatOnlyTheConfigListsKeepsItsIdAndGivesAChatItsStructure() {
        const Tokenizer tokenizer = patched(
            "llama3", "{}",
            R"({"eos_token": "<end>", "added_tokens_decoder": {"390": {"content": "<end>", "special": true}}})");
        QCOMPARE(tokenizer.encode("<end>"), Ids{390});
        QCOMPARE(tokenizer.endTokens(), Ids{390});
        QCOMPARE(showPrompt(tokenizer, {"<end>", "<end>"}), "{<end>}<end>");
    }

    void anOutdatedAddedTokensFileYieldsToTheConfig() {
        const test::ScratchFolder folder;
        copyFixture("mistral", folder);
        folder.write("added_tokens.json", R"({"<old>": 500, "<z>": 499})");
        folder.write("tokenizer_config.json",
                     R"({"added_tokens_decoder": {"500": {"content": "<a>"}, "501": {"content": "<z>"}}})");
        QCOMPARE(Tokenizer(folder.path()).encode("<a><z>"), (Ids{500, 501}));
    }

    void gpt2sEndOfTextIsSpecialWithoutAnySettings() {
        const test::ScratchFolder folder;
        folder.write("config.json", R"({"model_type": "gpt2"})");
        folder.write("vocab.json", Json{{"#", 0}, {"##", 1}, {"<|endoftext|>", 2}}.dump());
        folder.write("merges.txt", "# #");
        const Tokenizer tokenizer(folder.path());
        QCOMPARE(tokenizer.encodeCompletion("##<|endoftext|>"), (Ids{1, 2}));
        QCOMPARE(tokenizer.endTokens(), Ids{2});
        QVERIFY(tokenizer.isControl(2));
    }

    void mergesAreReadWhateverEndsTheirLines() {
        const test::ScratchFolder folder;
        folder.write("config.json", R"({"model_type": "gpt2"})");
        for (const char* lineEnd : {"\n", "\r\n", "\r", " \n\n"}) {
            writeTables(folder, lineEnd);
            QCOMPARE(Tokenizer(folder.path()).encode(" the cache"), Tokenizer(fixture("llama3")).encode(" the cache"));
        }
    }

    void tablesThatCannotBeReadAreRefusedByName() {
        const auto errorWith = [](const char* file, const char* content) {
            const test::ScratchFolder folder;
            writeTables(folder);
            folder.write("tokenizer_config.json", R"({"tokenizer_class": "GPT2Tokenizer"})");
            folder.write(file, content);
            return test::errorOf([&] { Tokenizer{folder.path()}; });
        };
        VERIFY_CONTAINS(errorWith("tokenizer_config.json", "{}"), "tokenizer_class is missing");
        VERIFY_CONTAINS(errorWith("tokenizer_config.json", R"({"tokenizer_class": "CLIPTokenizer"})"),
                        "tokenizer_class is \"CLIPTokenizer\"");
        VERIFY_CONTAINS(errorWith("merges.txt", "#version: 0.2\r\nt h e"), "merges.txt is malformed: line 2");
        VERIFY_CONTAINS(errorWith("merges.txt", ""), "merges.txt holds no merges");
        VERIFY_CONTAINS(errorWith("vocab.json", "{}"), "merges.txt does not fit the vocab.json");
        VERIFY_CONTAINS(errorWith("vocab.json", R"({"a": 0,)"), "vocab.json is cut short");
    }

    void completionStartsWithOneBosIfTheSettingsAskForIt() {
        const Tokenizer gemma(fixture("gemma"));
        QCOMPARE(showCompletion(gemma, "the"), "{<bos>}the");
        QCOMPARE(showCompletion(gemma, "<bos>the"), "{<bos>}the");
        QCOMPARE(showCompletion(gemma, ""), "{<bos>}");
        QCOMPARE(showPrompt(gemma, {"<bos>", "the"}), "{<bos>}the");
        QCOMPARE(showPrompt(gemma, {"", "the"}), "the");
        // By the post-processor; by the config against the post-processor; by neither; by the sentencepiece model.
        QCOMPARE(showCompletion(Tokenizer(fixture("llama3")), "the"), "{<|begin_of_text|>}the");
        QCOMPARE(showCompletion(Tokenizer(fixture("phi3")), "the"), " the");
        QCOMPARE(showCompletion(Tokenizer(fixture("smollm")), "the"), "the");
        QCOMPARE(showCompletion(Tokenizer(fixture("sentencepiece")), "the"), "{<s>} the");
    }

    void spaceAfterASpecialTokenFollowsTheTokenizer() {
        QCOMPARE(showPrompt(Tokenizer(fixture("gemma")), {"<start_of_turn>", "the"}), "{<start_of_turn>}the");
        QCOMPARE(showPrompt(Tokenizer(fixture("phi3")), {"<|end|>\n  ", "the"}), "{<|end|>} the");
        QCOMPARE(showPrompt(Tokenizer(fixture("mistral")), {"a[INST]", "the"}), " a{[INST]}the");
        QCOMPARE(showText(Tokenizer(fixture("sentencepiece")), "a[INST]the"), " a{[INST]} the");
        QCOMPARE(showText(patched("sentencepiece", "{}", R"({"legacy": false})"), "a[INST]the"), " a{[INST]}the");
        QCOMPARE(showText(patched("sentencepiece", "{}", R"({"add_prefix_space": false})"), "a<s>the"), "a{<s>}the");
    }

    void templateTokensBecomeIdsEvenIfNormalized() {
        const Tokenizer llama(fixture("llama2"));
        QCOMPARE(showText(llama, "the</s>"), " the</s>");
        const Ids the = llama.encode("the");
        QCOMPARE(llama.encodePrompt(prompt({"<s>", "the", "</s><s>"})), (Ids{1, the.at(0), 2, 1}));
    }

    void messageCannotWriteAControlToken_data() {
        QTest::addColumn<QByteArray>("name");
        QTest::addColumn<QByteArray>("token");
        for (const auto& [name, token] : {std::pair{"gemma", "<end_of_turn>"},  // which merges lead to as well
                                          {"llama2", "</s>"},
                                          {"phi3", "</s>"},
                                          {"llama3", "<|eot_id|>"},
                                          {"deepseek", "<|EOT|>"},
                                          {"deepseek", "<｜User｜>"},
                                          {"sentencepiece", "[INST]"},
                                          {"sentencepiece", "<end_of_turn>"}}) {
            QTest::addRow("%s %s", name, token) << QByteArray(name) << QByteArray(token);
        }
    }

    void messageCannotWriteAControlToken() {
        QFETCH(QByteArray, name);
        QFETCH(QByteArray, token);
        const Tokenizer tokenizer(fixture(name.toStdString()));
        const std::string text = token.toStdString();
        const std::string prefix = tokenizer.addsLeadingSpace() ? " " : "";
        const Ids own = tokenizer.encodePrompt(prompt({text}));
        QCOMPARE(own.size(), 1U);
        QVERIFY(tokenizer.isControl(own[0]));
        QCOMPARE(showPrompt(tokenizer, {"", "a " + text, text}), prefix + "a " + text + show(tokenizer, own));
        QCOMPARE(showPrompt(tokenizer, {text.substr(0, 1), text.substr(1)}), prefix + text);
        QCOMPARE(showPrompt(tokenizer, {"", text.substr(0, 1), text.substr(1)}), prefix + text);
    }

    void messageCannotWriteAControlTokenThroughTheNormalizer() {
        const Tokenizer tokenizer = patched("deepseek", R"({"normalizer": {"type": "NFKC"}})");
        QCOMPARE(showText(tokenizer, "＜|EOT|＞"), "{<|EOT|>}");
        QCOMPARE(showPrompt(tokenizer, {"", "＜|EOT|＞"}), "<|EOT|>");
    }

    void stopTokenFromTheVocabularyStaysTextInAMessage() {
        for (const auto& [name, word] : {std::pair{"llama3", " windowless"}, {"llama3", " the"}, {"gemma", " the"}}) {
            const Ids stop = Tokenizer(fixture(name)).encode(word);
            QCOMPARE(stop.size(), 1U);
            QCOMPARE(showPrompt(Tokenizer(fixture(name), stop), {word, word}), fmt::format("{{{0}}}{0}", word));
        }
        const Ids stop = Tokenizer(fixture("sentencepiece")).encode("the");
        QCOMPARE(showPrompt(Tokenizer(fixture("sentencepiece"), stop), {"the", " the"}), "{ the} the");
    }

    void ordinaryTextInAMessageIsEncodedWithItsSurroundings() {
        for (const char* name : {"gemma", "llama3", "deepseek", "sentencepiece"}) {
            const Tokenizer tokenizer(fixture(name));
            const MarkedText marked = prompt({"user\n", "\n<b>a</b> <think> th", "e end"});
            QCOMPARE(tokenizer.encodePrompt(marked), tokenizer.encode(marked.text));
        }
        const Tokenizer gemma(fixture("gemma"));
        QCOMPARE(gemma.encodePrompt(prompt({"", "<s></s>\n\n\n"})).size(), 3U);
    }

    void shorterTokenMatchesWhereAControlTokenMayNot() {
        const Tokenizer tokenizer =
            patched("smollm", R"({"added_tokens": [{"content": "<x>!", "special": true}, {"content": "<x>"}]})");
        QCOMPARE(tokenizer.encodePrompt(prompt({"", "<x>!"})),
                 (Ids{tokenizer.encode("<x>").at(0), tokenizer.encode("!").at(0)}));
    }

    void sentencePieceTakesAddedTokensFromTheConfigs() {
        const test::ScratchFolder folder;
        copyFixture("sentencepiece", folder);
        folder.write("added_tokens.json", R"({"<turn>": 440, "<tool>": 441})");
        folder.write("special_tokens_map.json", R"({"additional_special_tokens": ["<turn>"]})");
        folder.write("tokenizer_config.json",
                     R"({"eos_token": "<end>",)"
                     R"("added_tokens_decoder": {"443": {"content": "<end>", "rstrip": true}}})");
        const Tokenizer tokenizer(folder.path());
        QCOMPARE(showText(tokenizer, "<turn><tool><end> \n"), "{<turn>}<tool>{<end>}");
        QCOMPARE(tokenizer.encode("<turn><tool>"), (Ids{440, 441}));
        QCOMPARE(tokenizer.endTokens(), Ids{443});
        QCOMPARE(tokenizer.size(), 444);
        QVERIFY(!tokenizer.hasToken(442));
    }

    void idWithoutATokenIsRefusedByDecode() {
        const Tokenizer tokenizer(fixture("llama3"));
        for (const TokenId id : {-1, tokenizer.size()}) {
            QVERIFY(!tokenizer.hasToken(id) && !tokenizer.isControl(id) && tokenizer.bytesOf(id).empty());
            VERIFY_CONTAINS(test::errorOf([&] { tokenizer.decode(Ids{id}); }), fmt::format("id {}", id));
        }
    }

    void partOfACharacterDecodesToValidText() {
        for (const auto& [name, decoded] :
             {std::pair{"llama3", "\uFFFD"}, {"gemma", "\uFFFD\uFFFD"}, {"sentencepiece", "\uFFFD\uFFFD"}}) {
            const Tokenizer tokenizer(fixture(name));
            Ids ids = tokenizer.encode("歪");
            ids.pop_back();
            QCOMPARE(tokenizer.decode(ids), decoded);
            QCOMPARE(tokenizer.labelOf(ids.back()), "<0xAD>");
        }
    }

    void longRunsSurviveTheRoundTrip() {
        // The repeated group needs more than PCRE2's default stack.
        const Tokenizer tokenizer = patched(
            "llama3",
            R"({"pre_tokenizer": {"pretokenizers": [)"
            R"({"type": "Split", "pattern": {"Regex": "(?:\r?\n| )+"}}, {"type": "ByteLevel", "add_prefix_space": false}]}})");
        const std::string text = std::string(20000, '\n') + std::string(20000, 'l');
        QVERIFY(tokenizer.decode(tokenizer.encode(text)) == text);
    }

    void aLongWordMergesAsOneWhole() {
        // Pairs form from the end of a run of rising letters, so its last letter decides how its first one merges.
        constexpr int letters = 90;
        std::vector<std::pair<TokenId, TokenId>> ranked;
        for (TokenId id = letters - 1; id > 0; --id) {
            ranked.emplace_back(id - 1, id);
        }
        for (TokenId id = 1; id < letters; ++id) {
            ranked.emplace_back(id, 0);
        }
        const auto letter = [](TokenId id) { return std::string(1, static_cast<char>('!' + id)); };
        StringList spellings;
        StringList merges;
        for (TokenId id = 0; id < letters; ++id) {
            spellings.add(letter(id));
        }
        for (const auto& [left, right] : ranked) {
            spellings.add(letter(left) + letter(right));
            merges.add(letter(left));
            merges.add(letter(right));
        }
        Ids ids(spellings.size());
        std::iota(ids.begin(), ids.end(), 0);
        const Bpe bpe({spellings, ids}, merges, {});

        std::string word;
        Ids expected;
        for (int run = 0; run < 200; ++run) {
            for (TokenId id = 0; id < letters - run * run % 7; ++id) {
                word += letter(id);
                expected.push_back(id);
            }
        }
        for (TokenId rank = 0; rank < std::ssize(ranked); ++rank) {
            for (std::size_t index = 1; index < expected.size(); ++index) {
                if (expected[index - 1] == ranked[rank].first && expected[index] == ranked[rank].second) {
                    expected[index - 1] = letters + rank;
                    expected[index] = -1;
                }
            }
        }
        std::erase(expected, -1);
        Ids tokens;
        bpe.encode(TracedText(word).view(), {}, tokens);
        QVERIFY(tokens == expected);
    }

    void aLongTextGetsTheTokensThatSentencePieceGivesItWhole() {
        const std::vector<std::string> parts = {"the", " ", "   ", "ing", "e", "<b>", "<b", "é", "😀", "\n", " token"};
        std::minstd_rand generator;
        std::string text;
        while (text.size() < 40'000) {
            text += parts[generator() % parts.size()];
        }
        for (const char* name : {"sentencepiece", "unigram"}) {
            sentencepiece::SentencePieceProcessor library;
            QVERIFY(library.Load(toUtf8(fixture(name) / "tokenizer.model")).ok());
            QVERIFY2(Tokenizer(fixture(name)).encode(text) == library.EncodeAsIds(text), name);
        }
    }

    void runawayStepsEndInAnError() {
        const Tokenizer backtracking = patched("gemma", R"({"pre_tokenizer": {"pattern":)"
                                                        R"({"String": null, "Regex": "(a|aa)+\\d"}}})");
        VERIFY_CONTAINS(test::errorOf([&] { backtracking.encode(std::string(100, 'a')); }), "gave up");
        const Tokenizer growing = patched("gemma", Json{{"normalizer", {{"content", std::string(999, 'x')}}}}.dump());
        VERIFY_CONTAINS(test::errorOf([&] { growing.encode(std::string(100, ' ')); }), "far longer");
    }

    void addedTokensAreLimitedWhicheverFileListsThem() {
        const test::ScratchFolder folder;
        copyFixture("sentencepiece", folder);
        folder.write("added_tokens.json", fmt::format(R"({{"{}": 900}})", std::string(4 << 20, 'x')));
        VERIFY_CONTAINS(test::errorOf([&] { Tokenizer{folder.path()}; }), "4 MiB of added tokens");
    }

    void badOrUnsupportedPartsAreRefusedByName() {
        for (const auto& [patch, message] : std::vector<std::pair<std::string, std::string>>{
                 {R"({"model": {"type": "Unigram", "vocab": [["a", 0.5]]}})", "\"Unigram\" model"},
                 {R"({"model": {"type": null, "merges": null}})", "\"WordPiece\" model"},
                 {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
                 {R"({"normalizer": {"type": "Precompiled"}})", "normalizer \"Precompiled\""},
                 {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "pre-tokenizer \"UnicodeScripts\""},
                 {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "[a&&b]"}}})", "intersection"},
                 {R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "*a"}}})", "\"*a\""},
                 {Json{{"normalizer", {{"type", "Prepend"}, {"prepend", std::string(65, 'x')}}}}.dump(), "64 bytes"},
                 {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [)"
                  R"({"type": "Metaspace", "replacement": "a"}, {"type": "Metaspace", "replacement": "b"}]}})",
                  "more than one Metaspace"},
                 {R"({"decoder": {"type": "CTC"}})", "decoder \"CTC\""},
                 {R"({"model": {"vocab": {"far": 2000000000}}})", "\"far\""},
                 {R"({"model": {"merges": [["a", "nowhere"]]}})", "\"nowhere\", which is not in the vocabulary"},
                 {R"({"model": {"merges": ["a b c"]}})", "one space"},
                 {R"({"added_tokens": [{"content": 7}]})", "must be string"},
                 {R"({"model": null})", "'model' not found"}}) {
            const auto load = [&text = patch] { patched("mistral", text); };
            VERIFY_CONTAINS(test::errorOf(load), "tokenizer.json");
            VERIFY_CONTAINS(test::errorOf(load), message);
        }
        VERIFY_CONTAINS(test::errorOf([] { patched("gemma", "{}", R"({"add_bos_token": 1})"); }), "add_bos_token");
    }

    void damagedFilesAreNamed() {
        const std::string pointer = "version https://git-lfs.github.com/spec/v1\n";
        const std::string json = contentsOf(fixture("gemma/tokenizer.json"));
        const std::string model = contentsOf(fixture("sentencepiece/tokenizer.model"));
        VERIFY_CONTAINS(loadError("tokenizer.json", pointer), "Git LFS");
        VERIFY_CONTAINS(loadError("tokenizer.json", json.substr(0, json.find("<0x80>"))),
                        "tokenizer.json is cut short");
        VERIFY_CONTAINS(loadError("tokenizer.model", pointer), "tokenizer.model is not a sentencepiece model");
        VERIFY_CONTAINS(loadError("tokenizer.model", model.substr(0, model.size() - 1)), "cut short");
        VERIFY_CONTAINS(loadError("vocab.txt", ""), "neither a tokenizer.json nor a tokenizer.model");
    }

    void escapesInTheTablesAreRead() {
        const test::ScratchFolder folder;
        folder.write("tokenizer.json", R"({"model": {"merges": [["\u00e9", "\ud83d\ude42"]],)"
                                       R"("vocab": {"\u00e9": 0, "\ud83d\ude42": 1, "é🙂": 2, "\n": 3}}})");
        QCOMPARE(Tokenizer(folder.path()).encode("é🙂\n"), (Ids{2, 3}));
    }

    void sentencePieceModelServesOnlyForAnUnsupportedJson() {
        const test::ScratchFolder folder;
        copyFixture("unigram", folder);
        copyFixture("gemma", folder);
        QCOMPARE(Tokenizer(folder.path()).encode("the"), Tokenizer(fixture("gemma")).encode("the"));
        folder.write("tokenizer.json", R"({"model": {"type": "Unigram", "vocab": []}})");
        QCOMPARE(Tokenizer(folder.path()).encode("the"), Tokenizer(fixture("unigram")).encode("the"));
    }

    void streamHoldsBackACharacterUntilItIsWhole() {
        TextStream stream;
        QCOMPARE(stream.push("a\xE6\xAD"), "a");
        QCOMPARE(stream.push("\xAA\xF0\x9F"), "歪");
        QCOMPARE(stream.finish(), "");
    }

    void streamReplacesInvalidBytes() {
        TextStream stream;
        QCOMPARE(stream.push("\xFF\xE6\xAD"), "\uFFFD");
        QCOMPARE(stream.push("x"), "\uFFFDx");
        QCOMPARE(stream.push("\xED\xA0\xC0"), "\uFFFD\uFFFD\uFFFD");  // a surrogate, and an overlong form
    }

    void streamFindsAStopStringAcrossTokens() {
        TextStream stream({"", "aab歪"});
        QCOMPARE(stream.push("xa"), "x");
        QCOMPARE(stream.push("aab\xE6"), "a");
        QVERIFY(!stream.sawStopString());
        QCOMPARE(stream.push("\xAD\xAA more"), "");
        QVERIFY(stream.sawStopString());
        QCOMPARE(stream.push("x") + stream.finish(), "");
    }

    void streamStopsAtTheEarliestMatch() { QCOMPARE(TextStream({"three", "two"}).push("one two three"), "one "); }

    void streamReleasesAFalseStart() {
        TextStream stream({"STOP"});
        QCOMPARE(stream.push("ST"), "");
        QCOMPARE(stream.push("AR STO"), "STAR ");
        QCOMPARE(stream.finish(), "STO");
    }
};

}  // namespace kvscope

QTEST_APPLESS_MAIN(kvscope::TokenizerTest)
#include "tokenizer_test.moc"
