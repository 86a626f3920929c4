<?php
// A site that has always used a list and a channel of its own. It needs no change.
$redis = new Redis();
$redis->connect(getenv('REDIS_HOST') ?: '127.0.0.1', (int) (getenv('REDIS_PORT') ?: 6379));

$redis->lPush('jobs', json_encode(['resize' => 'photos/café.jpg']));
$redis->publish('news', json_encode(['title' => 'We have moved']));
