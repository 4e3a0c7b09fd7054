#include "server/wire/block_exchange.h"

namespace kvscope {

void BlockExchange::startBlock(Block block) {
    if (open_) {
        closeOpenBlock(false);
        block.index = open_->index + 1;
    }
    open_ = std::move(block);
    openBlock(*open_);
}

void BlockExchange::onDelta(int /*choice*/, const AnswerDelta& delta) {
    for (const AnswerPiece& piece : delta.pieces) {
        if (piece.kind == AnswerPiece::Kind::CallStart) {
            startBlock({.kind = Block::Kind::Call, .toolName = piece.text, .callId = piece.callId});
            continue;
        }
        const Block::Kind kind = piece.kind == AnswerPiece::Kind::Reasoning ? Block::Kind::Reasoning
                                 : piece.kind == AnswerPiece::Kind::Reply   ? Block::Kind::Text
                                                                            : Block::Kind::Call;
        if (!open_ || open_->kind != kind) {
            startBlock({.kind = kind});
        }
        open_->text += piece.text;
        extendBlock(*open_, piece.text);
    }
}

void BlockExchange::onEnd(int /*choice*/) {
    if (!open_) {  // clients take the first block for granted
        startBlock({});
    }
    closeOpenBlock(reachedLimit());
}

void BlockExchange::closeOpenBlock(bool isAtLimit) {
    closeBlock(*open_, open_->kind == Block::Kind::Call ? !OrderedJson::accept(open_->text) : isAtLimit);
}

bool BlockExchange::reachedLimit() const {
    return answer().ending == AnswerEnding::TokenLimit || answer().ending == AnswerEnding::FullContext;
}

}  // namespace kvscope
