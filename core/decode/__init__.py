"""From a prompt to a reply: generations, and the scheduler that drives them."""
