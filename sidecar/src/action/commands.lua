-- Runs commands unless an entry exists again. Returns 1 if it ran them.
-- KEYS[1] is the expired key. ARGV: what to check ('key', 'member' or 'nothing'), the member, then
-- each command as its number of words and the words.
-- There is no `#!lua` line: with one, even an UNLINK would be refused at maxmemory.

local has_member = {
  ['ebb--hash'] = 'EBB.HEXISTS', ['ebb---set'] = 'EBB.SISMEMBER', ['ebb--zset'] = 'EBB.ZSCORE',
  hash = 'HEXISTS', set = 'SISMEMBER', zset = 'ZSCORE',
}

if ARGV[1] == 'key' and redis.call('EXISTS', KEYS[1]) == 1 then
  return 0
elseif ARGV[1] == 'member' then
  local test = has_member[redis.call('TYPE', KEYS[1]).ok]
  local found = test and redis.call(test, KEYS[1], ARGV[2])
  if found and found ~= 0 then return 0 end
end

local commands, at = {}, 3
while ARGV[at] do
  local last = at + ARGV[at]
  local command = {unpack(ARGV, at + 1, last)}
  -- A script is not rolled back, so find out before the first command whether the last may run.
  local known, allowed = pcall(redis.acl_check_cmd, unpack(command))
  if not known then
    return redis.error_reply('REFUSED unknown command or wrong number of arguments: ' .. command[1])
  elseif not allowed then
    return redis.error_reply('NOPERM this user may not run ' .. command[1] .. ' on these keys')
  end
  table.insert(commands, command)
  at = last + 1
end

for _, command in ipairs(commands) do
  local reply = redis.pcall(unpack(command))
  if type(reply) == 'table' and reply.err then
    return redis.error_reply((string.gsub(reply.err, '^ERR ', 'REFUSED ')))
  end
end
return 1
