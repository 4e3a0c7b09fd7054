// The banners and the progress strip above the chat, which report on the model, the fault lab and captures.
#pragma once

#include <QWidget>

namespace kvscope {

class Banner;
class CaptureFiles;
class ModelState;
class ProgressStrip;
class Selection;
class ShownScript;
class Tools;

class Notices : public QWidget {
    Q_OBJECT

public:
    // `others` are extra banners to show along with this widget's own.
    Notices(ModelState& model, Selection& selection, Tools& tools, const CaptureFiles& files, const ShownScript& script,
            const QList<QWidget*>& others);

    void clearFailures();

Q_SIGNALS:
    void tokenRequested();
    void doctorRequested();  // for the model that failed to load
    void restartRequested();

private:
    void refresh();

    const ModelState& model_;
    const Selection& selection_;
    const Tools& tools_;
    Banner* fallback_;
    Banner* placement_;
    Banner* deviceLost_;
    Banner* loadFailure_;
    Banner* commandFailure_;
    ProgressStrip* progress_;
    Banner* recording_;
};

}  // namespace kvscope
