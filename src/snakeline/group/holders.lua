#!lua
-- Notes which worker holds the state that an id names. The ids are in two hashes, KEYS[1] and an
-- older one. When the first is full it takes the place of the second, which bounds them both.

-- A sync to disk for each answer would hold up the count of slots.
redis.set_repl(redis.REPL_NONE)

local newer, older = KEYS[1], KEYS[1] .. ':older'
local id, worker, most, seconds = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

if redis.call('HLEN', newer) >= most then
  redis.call('UNLINK', older)
  redis.call('RENAME', newer, older)
end
redis.call('HSET', newer, id, worker)
redis.call('EXPIRE', newer, seconds)
