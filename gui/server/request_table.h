// The table of served requests. Its current row is the request that is shown, and it follows the newest row.
#pragma once

#include <QTableView>

#include <cstdint>

namespace kvscope {

class ServedList;
class ShownRequest;

class RequestTable : public QTableView {
public:
    RequestTable(ServedList& list, ShownRequest& shown);

protected:
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    void arrangeColumns();
    void choose(int row);
    void followShown();

    ServedList& list_;
    ShownRequest& shown_;
    std::uint64_t shownNumber_ = 0;
    bool followsNewest_ = true;
};

}  // namespace kvscope
