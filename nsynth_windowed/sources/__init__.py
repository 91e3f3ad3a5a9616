"""Where recordings come from. Each source yields samples and labels, and knows no shards."""
