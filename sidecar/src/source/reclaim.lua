#!lua flags=allow-oom
-- Claims again those entries that are still this consumer's. A bare XCLAIM would also take back
-- what another sidecar has taken over, and the event would be delivered twice.
-- ARGV: the group, the consumer, 'ENTRIES' or 'JUSTID', then the ids.
-- Returns XCLAIM's reply, and how many of the consumer's entries are no longer in the stream.

local command, own = {'XCLAIM', KEYS[1], ARGV[1], ARGV[2], 0}, 0
for i = 4, #ARGV do
  if redis.call('XPENDING', KEYS[1], ARGV[1], ARGV[i], ARGV[i], 1, ARGV[2])[1] then
    table.insert(command, ARGV[i])
    own = own + 1
  end
end
if own == 0 then return {{}, 0} end
if ARGV[3] == 'JUSTID' then table.insert(command, 'JUSTID') end
local claimed = redis.call(unpack(command))
return {claimed, own - #claimed}
