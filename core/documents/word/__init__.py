"""Reading Word documents, straight from their XML.

mammoth, the usual library, drops equations, headers, simple fields and the numbers of clauses, with no hook for them.
"""
