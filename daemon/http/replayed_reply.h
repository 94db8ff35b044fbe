#pragma once

#include "daemon/service/replay.h"

// The reply that a request would have got, for one that a start has replayed from the log.
ReplyPacker replayed_reply_pack;
