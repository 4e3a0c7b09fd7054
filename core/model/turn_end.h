// Learns from a model's chat template and tokens what ends an assistant's turn, which its configs often leave out.
#pragma once

#include "model/model.h"
#include "text/tokenizer/answer_format.h"

namespace kvscope {

// Adds the control tokens that the template writes after an answer and after a tool call to the end tokens. Where it
// writes a tag such as <|im_end|> that is no control token, and no end token either, the tag becomes a stop string.
void addTurnEnd(const ChatTemplate& chatTemplate, const Tokenizer& tokenizer, GenerationConfig& generation);

// The model must have a tokenizer, and outlive the result.
AnswerFormat answerFormatOf(const Model& model);

// Adds the tokens with which the format ends an answer, and takes out those with which it only ends a message.
void applyAnswerEnds(const AnswerFormat& format, GenerationConfig& generation);

}  // namespace kvscope
