// Presents a transcript, which draws its own text, to screen readers: as a list with an item for each message.
#pragma once

#include <QAccessible>

namespace kvscope {

class TranscriptView;

// Registers the accessible interface for transcripts. It is safe to call this more than once.
void makeTranscriptsAccessible();

// This costs nothing unless a screen reader is listening. A `turn` of -1 stands for the whole list.
void announceTurn(TranscriptView& view, int turn, QAccessible::Event event);

}  // namespace kvscope
